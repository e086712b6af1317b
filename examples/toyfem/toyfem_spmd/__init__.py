"""Puts spmdcache under toyfem. Importing it does not import toyfem."""

from spmdcache import host

host.register_packages("toyfem", "toyfem_spmd")
host.register_language(
    host.Language(
        "toyfem",
        ["toyfem.Polynomial"],
        key=lambda polynomial: polynomial.coefficients,  # not its serial number
        describe=lambda polynomial: f"Polynomial{polynomial.coefficients}",
    )
)


def patch(patches):
    import toyfem

    generate = host.step(
        toyfem.generate,
        name="toyfem.generate",
        identity=(toyfem.__version__, host.checkouts("toyfem")),
    )

    def load(source, comm):
        return host.build(source, host.CompileCommand(flags=toyfem.FLAGS), comm, name="toyfem.load")

    patches.replace({toyfem.generate: generate, toyfem.load: load})


integration = host.Integration(
    "toyfem",
    "toyfem",
    releases={"toyfem": ["1.0"]},
    seams={"toyfem:generate": "polynomial comm", "toyfem:load": "source comm"},
    patch=patch,
)
