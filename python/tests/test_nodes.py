"""torchrun on two test hosts, with one worker on the first and two on the second."""

import os
import re
import sys

import pytest
from jobs import HERE, ROOT, Variables, run

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for network namespaces")

WAYS = {
    "static": "--node-rank $NODE --master-addr 192.0.2.1",
    # The test hosts' names do not resolve.
    "c10d": "--rdzv-backend c10d --rdzv-endpoint 192.0.2.1 --rdzv-conf is_host=$((1 - NODE)) "
    "--local-addr 192.0.2.$((NODE + 1))",
}
# Each host has a container bridge too, with the same address as the other's.
BRIDGE = "ip link add docker0 type veth peer name tap0 && ip address add 172.17.0.1/16 dev docker0 && "
BRIDGE += "ip link set docker0 up && ip link set tap0 up"


def on_two_hosts(story: str, rendezvous: str, *, restarts: int = 0, before: str = ":", **options) -> str:
    variables: Variables = {"EACH": "1", "GLOO_SOCKET_IFNAME": "link0"}
    torchrun = f'{before} && exec "$0" -m torch.distributed.run --nnodes 2 --nproc-per-node $((NODE + 1)) '
    torchrun += f'--max-restarts {restarts} {rendezvous} "$@"'
    hosts = [ROOT / "scripts/testbed/two-hosts", "10gbit"]
    command = [*hosts, "sh", "-c", torchrun, sys.executable, HERE / "programs/nodes.py", story]
    return run(command, seconds=150, **variables, **options)


def each_rendezvous(quick: str | None) -> pytest.MarkDecorator:
    ways = [pytest.param(way, id=name, marks=() if name == quick else pytest.mark.slow) for name, way in WAYS.items()]
    return pytest.mark.parametrize("rendezvous", ways)


def assert_trained(output: str) -> None:
    found = sorted(re.findall(r"rank (\d) of 3 on (host\d) matches Gloo", output))
    assert [rank for rank, _ in found] == ["0", "1", "2"]
    assert sorted(host for _, host in found) == ["host1", "host2", "host2"]


@each_rendezvous(quick="static")
def test_ddp_matches_gloo(rendezvous: str) -> None:
    assert_trained(on_two_hosts("train", rendezvous, before=BRIDGE))


@each_rendezvous(quick="c10d")
def test_the_job_starts_again_after_a_killed_worker(rendezvous: str) -> None:
    output = on_two_hosts("killed worker", rendezvous, restarts=2)
    assert "exitcode: -9" in output
    assert_trained(output)


@each_rendezvous(quick=None)
def test_a_killed_worker_ends_the_job_and_is_named(rendezvous: str) -> None:
    output = on_two_hosts("killed worker", rendezvous, succeeds=False)
    assert "matches Gloo" not in output and re.search(r"towline peer_lost.*host2", output)


@pytest.mark.slow
def test_hosts_with_ipv6_alone() -> None:
    before = "ip -4 address flush dev link0 && ip address add 2001:db8::$((NODE + 1))/64 dev link0 nodad"
    output = on_two_hosts("sum", "--node-rank $NODE --master-addr [2001:db8::1]", before=f"set -f && {before}")
    assert output.count("of 3 has summed") == 3


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["TOWLINE_TIMEOUT=soon", "TOWLINE_INTERFACE=nowhere0"])
def test_a_bad_setting_on_one_node_ends_the_job(setting: str) -> None:
    before = f"{{ [ $NODE = 0 ] || export {setting}; }}"
    assert setting.partition("=")[2] in on_two_hosts("train", WAYS["static"], before=before, succeeds=False)


@pytest.mark.slow
def test_a_node_that_never_comes_is_named() -> None:
    output = on_two_hosts("absent", WAYS["static"], succeeds=False)
    assert "ranks 1-2 have not come to the group's store, and no worker has come from torchrun's node 1" in output
