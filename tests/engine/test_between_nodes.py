"""Jobs in which every rank takes the others for ranks of other nodes."""

import collections

import pytest
from support.jobs import REMOTE_ENV

TRANSPORT = """
    import os, socket, struct
    from mpi4py import MPI
    from support.jobs import report

    def received_by_tcp():
        total = 0
        for name in os.listdir("/proc/self/fd"):
            try:
                with socket.fromfd(int(name), socket.AF_INET, socket.SOCK_STREAM) as own:
                    info = own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)
                    total += struct.unpack_from("Q", info, 128)[0]  # tcpi_bytes_received
            except OSError:
                pass
        return total

    comm = MPI.COMM_WORLD
    comm.Bcast(bytearray(4 << 20))
    received = received_by_tcp()
    try:
        alone = comm.Split_type(MPI.COMM_TYPE_SHARED).size == 1
        shares_memory = not alone and MPI.Win.Allocate_shared(8, comm=comm).Free() is None
    except MPI.Exception:
        shares_memory = False
    comm.Barrier()
    report([received >= 4 << 20, shares_memory])
"""


def test_remote_ranks_talk_by_tcp_and_share_no_memory(launch):
    assert launch(TRANSPORT, env=REMOTE_ENV).reports[1] == [True, False]
    local = dict.fromkeys(REMOTE_ENV) | {"OMPI_MCA_btl": "self,sm"}
    assert launch(TRANSPORT, env=local).reports[1] == [False, True]


DEALING = """
    import ctypes, os, sys
    import mpi4py
    mpi4py.rc.thread_level = "single"
    from mpi4py import MPI
    import spmdcache
    from spmdcache.mpi import dealing
    from support.jobs import report

    comm = MPI.COMM_WORLD
    dealing.MOST_BIDDERS = int(sys.argv[1])
    ran = []

    @spmdcache.cached(ignore=["ran"], persist=False)
    def worker(slow, n):
        ran.append([slow, n])
        if n == 39:
            os.mkdir(f"done{slow}")
        if n == slow:  # in C, with the GIL held, until another rank has come to the last task
            wait = f"timeout 30 sh -c 'until [ -d done{slow} ]; do sleep 0.02; done'"
            ctypes.PyDLL(None).system(wait.encode())
        return comm.rank

    workers = [worker.map([slow] * 40, range(40)) for slow in range(comm.size)]

    inverse = spmdcache.cached(lambda n: 1 / n)
    try:
        inverse.map([1, 2, 4, 5, 0, 8, 10, 16])
    except ZeroDivisionError:
        with spmdcache.configure(frozen=True):
            report([workers, ran, inverse.map([1, 8, 16])])
"""


@pytest.mark.parametrize("most_bidders", [16, 2], ids=["by bids", "by a dealer"])
@pytest.mark.parametrize("network", ["ofi", "ucx"])  # MPICH's two
def test_no_rank_waits_for_its_next_task_while_another_works(launch, most_bidders, network):
    env = REMOTE_ENV | {"MPIR_CVAR_CH4_NETMOD": network, "UCX_TLS": "self,sm"}
    reports = launch(DEALING, 3, args=[most_bidders], env=env).reports
    for workers, _, kept in reports:
        assert [each[slow:].count(each[slow]) for slow, each in enumerate(workers)] == [1, 1, 1]
        assert kept == [1, 0.125, 0.0625]
    runs = collections.Counter(tuple(task) for _, ran, _ in reports for task in ran)
    assert len(runs) == 120
    assert runs.total() <= 123  # a bid that is held up may have a task done twice
    assert bool(reports[0][1]) == (most_bidders == 16)


def test_the_job_ends_when_rank_0_has_gone_on_to_finalize(launch):
    """MPICH then never returns from a send to it."""
    script = """
        from mpi4py import MPI
        import spmdcache

        square = spmdcache.cached(lambda n: n * n)
        square(1)
        with spmdcache.configure(timeout=2):
            if MPI.COMM_WORLD.rank:
                square(2)
    """
    job = launch(script, 3, env=REMOTE_ENV, check=False, timeout=60)
    assert job.returncode != 0
    assert "job.py:9: rank " in job.stderr
    assert "for rank 0 to join" in job.stderr
