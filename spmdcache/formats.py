"""The version of every format and key scheme. See `docs/internals/formats.md`.

A format's version is raised when its bytes change, and the reader then takes the older ones too.
A key scheme is raised when a stored result would be wrong for its key, which retires all results
of that kind: prefer a change that reaches only the entries at fault.
"""

# What is stored.
ENTRY = 1
INDEX = 1
BUNDLE = 1
DUMP = 1  # also the output of `diff --json`
JOURNAL = 1

# What the commands print under `--json`.
BLAME_REPORT = 1
CHECK_REPORT = 1
COMPARE_REPORT = 1
DOCTOR_REPORT = 1

# Key schemes. An integration's own is part of the identity that it gives its steps.
RESULT_KEYS = 1
CALL_KEYS = 2  # of what ranks compare and journals hold, which retires nothing
LIBRARY_KEYS = 1
CANONICAL_C = 3  # raising it has stored digests worked out again, and retires no library
LOWERED_KEYS = 1  # of what `compile_loopy` stores beside the library

# Where the first release defined our classes and functions, and a module that has each now, by
# qualified name. Pickles hold the old place, and so do the keys of whatever captures one of them.
MOVED = {
    "CacheInfo": ("spmdcache.calls.generator", "spmdcache.engine.request"),
    "Cached": ("spmdcache.decorator", "spmdcache.engine.decorator"),
    "Cached.map": ("spmdcache.decorator", "spmdcache.engine.decorator"),
    "Difference": ("spmdcache.diagnose.difference", "spmdcache"),
    "Kind": ("spmdcache.diagnose.difference", "spmdcache.languages.difference"),
    "_Method": ("spmdcache.decorator", "spmdcache.engine.decorator"),
    "assert_deterministic": ("spmdcache.testing", "spmdcache.testing"),
    "cached": ("spmdcache.decorator", "spmdcache"),
    "canonical_form": ("spmdcache.canonical.ufl", "spmdcache.canonical.ufl"),
    "canonicalize": ("spmdcache.canonical", "spmdcache"),
    "compare": ("spmdcache.diagnose.classify", "spmdcache"),
    "compile_c": ("spmdcache.native.c", "spmdcache"),
    "compile_loopy": ("spmdcache.native.loopy", "spmdcache"),
    "configure": ("spmdcache.settings", "spmdcache"),
    "fingerprint": ("spmdcache.keys", "spmdcache"),
    "record": ("spmdcache.diagnose.journal", "spmdcache"),
    "register_canonicalizer": ("spmdcache.canonical", "spmdcache"),
    "register_key": ("spmdcache.keys.values", "spmdcache"),
    "steady_order": ("spmdcache.canonical.ufl", "spmdcache.canonical.ufl"),
}

# What stands for the code of those functions in a key, on Python 3.11 to 3.14: the digest
# of their bytecode in that release. So editing one of them retires no user's results.
RELEASED_CODE = """
cached 39e2fb738c434c2c006832f5ada2a56f 1d0b2696f7b0fd65ea8ae85eda0faeeb 89feb9cf1cc6d8e7463ea8f76fed72d5 d19ef89d457da28e5d539ac50d9b54c1
canonicalize 95c8cad19d26049f18654330feb67d1f abaef511d05c8c88adb4dfb0e6f294c6 abaef511d05c8c88adb4dfb0e6f294c6 5c27038ad45c5bbab6ce36014cf1e8ec
compare f31222f4b82fb63b59959964bbb26020 6f5f2a4d1ef6289e2c569f9fd8e00b91 4e7436140feb946c9ccc5781d7628dd6 442faa7ded153d7545a3ba2bc7ade7f1
compile_c 4f7ec06c9a05983de21601feb1a4885a 5d7e3f173dfb898267b612a1f9a30b4d a66793d6fd16264bdb60e403dbce7f72 42c3151d850cf84214e06e1d76f4b49e
compile_loopy bbe2eadc9d26d8684be1e200656e8bec 6631d18123e41262b26702e38e521837 51f39edaf46c26bdb269119631ae06ae 3cd9e08ea866e344652112ffe73e52b4
fingerprint ae453446b45e80f37cfd5beb559b85e4 039966d0e0750a4751f5b56e4c4a5809 4745dd56525f9cb126aa0b5ee5485992 1a82e5278537a4894d3b714916e9b6fb
record f08e19b364c07c95df850ca6f0d518cc 9007a071a7f55f8cd075bea4f84741d5 1af8657050b8737ea3cc7176f3c007d4 402d786adfb8e634dfd2c045442c30b2
register_canonicalizer bcd5e06486bb810a669a17cea757cadc 94fcba76131cd446af796a50cbd5095a 922bf49d2bd98e8d3c852496c40d9f2a 6067aa13f2e8b9826d8d4ee317a0562d
register_key ca360c7bd7d4b7c8a943194763d9436c 1d28abf0643afc038fc68e27121d8312 a4965f480f8a7be6345dcc5352683bcc efa333115d2d0b46c904ec583299722c
assert_deterministic 806fafe02cf9386d97a65a90ab5e8fcb 76d85796fd522d7629ec2b62c60822a0 dbd00d1a45c08545b5171a7926cecb4f 1feae4118727cce085fa6dddd91e67c9
canonical_form 79e3d51e3378a6da8159cb9699f5340e 83313b2654e2ed5581bbb553a63aa994 f429ff96182f9c0fb208d44547cde65e 538551c27f61fe5f9bb0f26e9ea1c6a1
steady_order 202b342f6c3745ba110d1239c612952c 735e5a7da07d48f7fb0397955f32d7c0 9446eb74e82c4558e803e00a081694b5 9a3c3930d61bb64e81c7d30867def3bd
Cached.map bfa56668a1a999652d8ed98dc838a780 9815a85ab06ec65c91420580fc1e0e3e 8a0c1175e59091b238f0c0d086ef0e89 3dd80d3d9bc8db5e0d60feae10143a2e
"""  # noqa: E501
