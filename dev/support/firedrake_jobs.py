"""Firedrake jobs whose caches, ours and the host's, are all in one folder."""

from support.jobs import Launcher

HOST_CACHES = ("PYOP2_CACHE_DIR", "FIREDRAKE_TSFC_KERNEL_CACHE_DIR", "XDG_CACHE_HOME")


class FiredrakeLauncher(Launcher):
    def __call__(self, script, ranks=2, *, timeout=900, **options):
        return super().__call__(script, ranks, timeout=timeout, **options)

    def environment(self, env=None):
        caches = {name: self.cache.with_name("host-caches") / name for name in HOST_CACHES}
        # Firedrake imports matplotlib if it can, whose font list would follow XDG_CACHE_HOME.
        others = {"MPLCONFIGDIR": self.folder.parent / "fonts", "PYOP2_SPMD_STRICT": None}
        return super().environment(caches | others | (env or {}))


def unchanged(script, *args):
    """Python's arguments for running a script that knows nothing of spmdcache."""
    return ["-m", "spmdcache", "run", script, *args]
