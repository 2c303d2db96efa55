"""The vllm-fleet command. Each command imports its machinery when it runs, so that --help stays quick."""
