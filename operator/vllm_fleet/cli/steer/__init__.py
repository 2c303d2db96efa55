"""vllm-fleet pause, promote, abort, retry, undo and restart"""
