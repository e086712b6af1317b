"""Real generators' output. PyOP2's wrappers are compiled in tests/integrations/petsc."""

import functools

import ffcx.codegeneration
import pytest
from support import c_code

import spmdcache

canonicalize = functools.cache(spmdcache.canonicalize)


def flags(case):
    include = "-I" + ffcx.codegeneration.get_include_path()
    return [include if flag.startswith("-I<") else flag for flag in case["gcc_flags"]]


def test_every_case_is_understood_down_to_its_parameters_names(corpus):
    for case in c_code.cases(corpus):
        canonical = canonicalize(case["texts"]["v0.c"])
        assert " p0" in canonical or "*p0" in canonical, case["case"]
        assert canonicalize(canonical) == canonical, case["case"]


def test_files_that_mean_the_same_become_one_text(corpus):
    for case in c_code.cases(corpus):
        for group in case["same"]:
            assert len({canonicalize(case["texts"][name]) for name in group}) == 1, case["case"]


def test_files_with_other_results_stay_apart_and_are_never_promised_to_agree(corpus):
    for case in c_code.cases(corpus):
        first = case["texts"]["v0.c"]
        for name in case["apart_from_v0"]:
            assert canonicalize(case["texts"][name]) != canonicalize(first), case["case"]
            expected = "different" if "real" in case["differs"] else "summation-order"
            assert spmdcache.compare(first, case["texts"][name]).kind == expected


def test_permuted_names_and_shuffled_declarations_change_nothing(corpus):
    changed = 0
    for case in c_code.cases(corpus):
        text = case["texts"]["v0.c"]
        respelled = c_code.with_declarations_shuffled(c_code.with_names_permuted(text, 1), 2)
        changed += respelled != c_code.COMMENT.sub("", text)
        assert canonicalize(respelled) == canonicalize(text), case["case"]
    assert changed > 40


def test_guards_that_use_loopys_divisions_commute(corpus):
    text = (corpus / "loopy-2025.2/int_helpers/v0.c").read_text()
    guards = "loopy_floor_div_pos_b_int32(m, 3) >= 0", "-1 + n >= 0"
    one, other = (
        text.replace("out[i] =", f"if ({x} && {y}) out[i] =") for x, y in (guards, guards[::-1])
    )
    assert spmdcache.compare(one, other).kind == "operand-order"


@pytest.mark.parametrize("generator", ["ffcx", "tsfc", "loopy", "pystencils", "sympy"])
def test_the_canonical_form_computes_the_same_bits(corpus, generator, tmp_path):
    for number, case in enumerate(c_code.cases(corpus, generator)):
        text = case["texts"]["v0.c"]
        original = c_code.load(text, tmp_path / f"a{number}.so", *flags(case))
        canonical = c_code.load(canonicalize(text), tmp_path / f"b{number}.so", *flags(case))
        assert c_code.bits(canonical, text) == c_code.bits(original, text), case["case"]


DEVITO_MAIN = """
#include <stdio.h>
static int sizes[4] = {3, 24, 24, 24};
static struct dataobj *field(int number, int is_position) {
  struct dataobj *field = calloc(1, sizeof *field);
  float *data = field->data = aligned_alloc(64, 4 * 65536);
  for (int i = 0; i < 65536; ++i) data[i] = is_position + (i * (number + 3) %% 17 + 1) / 20.0f;
  field->size = sizes;
  return field;
}
int main(void) {
  struct dataobj *fields[] = {%s};
  struct profiler timers;
  Kernel(%s);
  for (unsigned n = 0; n < sizeof fields / sizeof *fields; ++n) {
    unsigned long digest = 0;
    for (int i = 0; i < 65536; ++i) digest = 31 * digest + ((unsigned *) fields[n]->data)[i];
    printf("%%lx\\n", digest);
  }
}
"""


def devito_main(text):
    fields, arguments = [], []
    for parameter in text.split("int Kernel(")[1].split(")")[0].split(","):
        if "dataobj" in parameter:
            arguments.append(f"fields[{len(fields)}]")
            fields.append(f"field({len(fields)}, {int('coords' in parameter)})")
        elif "profiler" in parameter:
            arguments.append("&timers")
        else:
            arguments.append("0.7f" if "float" in parameter else "2" if "_M" in parameter else "1")
    return DEVITO_MAIN % (", ".join(fields), ", ".join(arguments))


def test_devito_operators_compute_the_same_bits_under_openmp(corpus, tmp_path):
    for case in c_code.cases(corpus, "devito"):
        text = case["texts"]["v0.c"]
        original, canonical = (
            c_code.output_of(source + devito_main(text), tmp_path, "-fopenmp")
            for source in (text, canonicalize(text))
        )
        assert canonical == original, case["case"]
        assert canonicalize(text).count("#pragma") == text.count("#pragma")
