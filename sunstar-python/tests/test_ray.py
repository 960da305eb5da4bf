"""The Ray example resumes to the same weights. Ray runs only in a network namespace that has nothing but loopback."""

import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parent.parent / "examples"
# In a namespace of processes too, so that none of Ray's outlives the test.
ALONE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ALONE += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def test_a_run_that_loses_a_worker_ends_with_the_same_weights():
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    if subprocess.run([*ALONE, "true"], capture_output=True, check=False).returncode:
        pytest.skip("no network namespace can be made here")
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        variables |= {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GLOO_SOCKET_IFNAME": "lo"}
        variables["PYTHONPATH"] = os.pathsep.join([str(EXAMPLES), *map(os.path.abspath, sys.path[1:])])
        subprocess.run([*ALONE, sys.executable, __file__, home], env=variables, check=True, timeout=400)
        calm, broken = (torch.load(Path(home, f"{name}.pt")) for name in ["calm", "broken"])
        steps = Path(home, "steps").read_text().split()
    # The checkpoint after three steps was the last, so the fourth and fifth come again.
    assert list(map(int, steps)) == [*range(5), *range(3, 12)]
    assert calm["steps"] == 12 and all(torch.equal(calm["model"][name], it) for name, it in broken["model"].items())


def both_runs(home):
    import threading

    import ray
    import ray_train

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    reported = home / "worker"

    def after_step(step):
        if ray.train.get_context().get_world_rank() == 1:
            with open(home / "steps", "a") as steps:
                print(step, file=steps)
            if step == 4 and not reported.exists():
                (home / "next").write_text(str(os.getpid()))
                (home / "next").rename(reported)
                time.sleep(300)

    def end_the_worker():
        while not reported.exists():
            time.sleep(0.1)
        # Ray's controller takes a moment to register the last checkpoint.
        time.sleep(5)
        os.kill(int(reported.read_text()), signal.SIGKILL)

    ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    threading.Thread(target=end_the_worker, daemon=True).start()
    for name, result in [
        ("calm", ray_train.train(home / "calm")),
        ("broken", ray_train.train(home / "broken", after_step)),
    ]:
        Path(result.checkpoint.path, "0.pt").rename(home / f"{name}.pt")
    ray.shutdown()


if __name__ == "__main__":
    both_runs(Path(sys.argv[1]))
