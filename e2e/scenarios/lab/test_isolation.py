import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

from e2e.lab import wait_for
from e2e.lab.isolation import PROJECT_ROOT

RUN = [sys.executable, "-m", "e2e.lab", "run", "--"]
AS_ON_THE_HOST = {name: value for name, value in os.environ.items() if name != "LAB_NETWORK_NAMESPACE"}


def run(*argv):
    return subprocess.run(
        argv, cwd=PROJECT_ROOT, env=AS_ON_THE_HOST, capture_output=True, text=True, timeout=60
    )


def is_running(marker):
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if marker in command_line.read_text():
                return True
    return False


def test_a_command_gets_its_own_network_and_passes_on_its_exit_code():
    result = run(*RUN, "sh", "-c", "tail -n +3 /proc/net/dev | cut -d: -f1; command -v etcd; exit 7")

    *interfaces, etcd = result.stdout.split()
    assert result.returncode == 7
    assert "lo" in interfaces
    assert not {"eth0", "lab0"} & set(interfaces)
    assert etcd.endswith("/bin/etcd")


def test_everything_ends_even_when_the_lab_is_killed():
    script = "setsid sleep $((86000 + 123)) & wait"
    with subprocess.Popen([*RUN, "sh", "-c", script], cwd=PROJECT_ROOT) as outer:
        wait_for("the stray process to start", lambda: is_running("86123"))
        outer.send_signal(signal.SIGKILL)

    assert wait_for("the stray process to end", lambda: not is_running("86123"))


def test_a_script_can_enter_by_itself():
    script = "import os, e2e.lab; e2e.lab.enter(); print(os.getppid(), os.getuid())"

    assert run(sys.executable, "-c", script).stdout == "1 0\n"


def test_without_user_namespaces_it_says_how_to_get_them():
    # The limit belongs to the throwaway user namespace that the outer run makes.
    result = run(
        *RUN, "sh", "-c", 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"', "sh", *RUN, "true"
    )

    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    for fix in ("user.max_user_namespaces", "apparmor_restrict_unprivileged_userns", "seccomp=unconfined"):
        assert fix in result.stderr


def test_pytest_refuses_to_run_outside():
    result = run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", __file__, "-k", "enter_by_itself")

    assert result.returncode == 4
    assert "python -m e2e.lab run -- pytest" in result.stdout + result.stderr
