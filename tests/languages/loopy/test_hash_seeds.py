"""Kernels built while iterating sets, on ranks that each have their own hash seed."""

BUILD = """
    import hashlib, warnings
    import loopy as lp, numpy as np, spmdcache
    from spmdcache.languages.loopy.compare import loopy_text
    from support.jobs import report
    from support.loopy_running import bits, c_source, kernel

    warnings.simplefilter("ignore")
    PARTS = {"alpha", "beta", "gamma", "delta"}
    ROW = {part: row for row, part in enumerate(sorted(PARTS))}

    def build(name=str):
        lines = [f"{name(s)}_rule(v) := c[v] * {ROW[s] + 0.5}" for s in PARTS]
        for s in PARTS:
            t, k = name(s), name(s) + "_k"
            lines.append(f"<> {t} = sum({k}, a[i, {k}] * {t}_rule({k}))")
            lines.append(f"x[{ROW[s]}, i] = {t} {{if=i != {ROW[s]}:i < n:n > 1}}")
        lines.append("[m]: y[m] = square([m]: d[m])")
        inames = " ".join({"i", "m"} | {name(s) + "_k" for s in PARTS})
        unit = kernel(lines, inames)
        for s in PARTS:
            if ROW[s] == 0:
                unit = lp.tag_inames(unit, {name(s) + "_k": "unr"})
            unit = lp.prioritize_loops(unit, ["i", name(s) + "_k"])
        t = name("beta")
        unit = lp.precompute(unit, t + "_rule", t + "_k", precompute_inames=t + "_p",
                             temporary_name=t + "_table", default_tag=None)
        callee = lp.make_function(
            "{[j]: 0 <= j < 4}", f"<> {t} = v[j]\\n w[j] = {t} * {t}",
            [lp.GlobalArg("w, v", np.float64, (4,))], name="square", target=lp.CTarget())
        return lp.merge([unit, callee])

    def numbered(comm=None):
        return build({part: f"v{n}" for n, part in enumerate(PARTS)}.get)
"""


def test_keys_forms_code_and_bits_do_not_depend_on_the_seed(launch):
    script = """
    raw = numbered()
    canonical = spmdcache.canonicalize(raw)
    assert bits(canonical) == bits(raw)
    strict = spmdcache.cached(numbered, strict=True)
    assert strict()["demo"].all_inames() >= {"i", "v0_k"}
    report({
        "raw": spmdcache.fingerprint(raw),
        "key": spmdcache.fingerprint(build()),
        "form": spmdcache.fingerprint(canonical),
        "listing": loopy_text(canonical),
        "code": spmdcache.canonicalize(c_source(canonical)),
        "bits": hashlib.sha256(bits(canonical)).hexdigest(),
        "repaired": strict.cache_info().repaired,
    })
    """
    reports = launch(BUILD + script, ranks=2).reports
    assert len({report.pop("raw") for report in reports}) > 1
    assert reports[0] == reports[1]
    assert reports[0]["repaired"] == 1
