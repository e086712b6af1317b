"""The parts that the staleness campaign builds projects from.

Each part holds one word, and has an expression that reads it. In its texts, `$x` stands for the
part's name, `$q` for the prefix that reaches its module, `$m` for a module of its own, `$v` for
the word, and `$b` for the word followed by what the part's children read. `n` is the argument.
"""

from dataclasses import dataclass, field

WORDS = ("va", "vb", "vc")


@dataclass(frozen=True, eq=False)
class Kind:
    define: str
    read: str
    assign: str = ""  # changes the word during a run
    setup: str = ""  # the program runs it after all definitions
    noise: str = ""  # changes something that no generator reads
    function: str = ""  # the cached function that `read` calls
    files: dict = field(default_factory=dict)
    variable: bool = False  # the word is in the environment variable `$m`
    optional: bool = False  # the first word means that the file or variable is absent
    on_disk: bool = False  # the word is in `files`, which may be edited during a run
    memoized: bool = False  # a file's old content may outlive an edit, also without a cache
    one_rank: bool = False  # one rank alone may change it between two hits
    stored: bool = True

    @property
    def rebinds(self):
        """Whether a name imported from the part's module would miss a change."""
        return self.assign.startswith("$q$x =")


def setting(define, read, assign, **more):
    """A part that the program sets at its start, and perhaps again later."""
    return Kind(define, read, assign, setup=assign, **more)


def attribute(define, **more):
    return Kind(define, "$q$x.word", '$q$x.word = "$v"', **more)


def template(define, read="$q$x()", **more):
    return Kind(define, read, on_disk=True, **{"files": {"$m.txt": "$v"}} | more)


def variable(read, **more):
    return Kind("", read, 'os.environ["$m"] = "$v"', variable=True, one_rank=True, **more)


def module(define, read, **more):
    assign = 'importlib.import_module("$m").word = "$v"'
    return Kind(define, read, assign, files={"$m.py": 'word = "$v"'}, **more)


SET_ITEM = '$q$x["word"] = "$v"'
ITEM_NOISE = '$q$x["output"] = (rank, step)'
ATTRIBUTE_NOISE = "$q$x.output = (rank, step)"
DATACLASS = 'class $x_Config:\n    word: str = "$v"\n    output: object = None\n$x = $x_Config()'
PACKAGE = {
    "$m/__init__.py": "from . import inner",
    "$m/inner/__init__.py": "from . import flux",
    "$m/inner/flux.py": 'def code(): return "$v"',
}
SETTER = 'word = "unset"\ndef set_word(new):\n    global word\n    word = new\n'

CONFIGS = {
    "global": Kind('$x = "$v"', "$q$x", '$q$x = "$v"'),
    "dict": Kind('$x = {"word": "$v", "output": rank}', '$q$x["word"]', SET_ITEM, noise=ITEM_NOISE),
    "dict.get": Kind('$x = {"word": "$v"}', '$q$x.get("word")', SET_ITEM),
    "dict used whole": Kind(
        '$x = {"word": "$v"}', '"{word}".format(**$q$x)', SET_ITEM, one_rank=True
    ),
    "nested dict": Kind(
        '$x = {"form": {"words": ["$v"]}}',
        '$q$x["form"]["words"][0]',
        '$q$x["form"]["words"][0] = "$v"',
        noise=ITEM_NOISE,
    ),
    "list": Kind('$x = ["$v"]', '"".join($q$x)', '$q$x[:] = ["$v"]'),
    "set": Kind(
        '$x = {"$v", "x", "y"}', "min($q$x)", '$q$x.clear(); $q$x.update(["$v", "x", "y"])'
    ),
    "namespace": attribute('$x = types.SimpleNamespace(word="$v")', noise=ATTRIBUTE_NOISE),
    "namespace given to a helper": Kind(
        '$x = argparse.Namespace(word="$v")\ndef $x_of(options): return options.word',
        "$q$x_of($q$x)",
        '$q$x.word = "$v"',
    ),
    "dataclass": attribute("@dataclasses.dataclass\n" + DATACLASS, noise=ATTRIBUTE_NOISE),
    "dataclass with slots": attribute(
        "@dataclasses.dataclass(slots=True)\n" + DATACLASS, noise=ATTRIBUTE_NOISE
    ),
    "property": attribute(
        """
class $x_Config:
    def __init__(self): self._word = "$v"
    @property
    def word(self): return self._word
    @word.setter
    def word(self, new): self._word = new
$x = $x_Config()"""
    ),
    "config with a stream": Kind(
        '$x = {"word": "$v", "log": sys.stdout}\ndef $x_of(config): return config["word"]',
        "$q$x_of($q$x)",
        SET_ITEM,
    ),
    "config with a lock": Kind(
        """
class $x_Config:
    def __init__(self): self.word, self.lock = "$v", threading.Lock()
    def get(self):
        with self.lock: return self.word
$x = $x_Config()""",
        "$q$x.get()",
        '$q$x.word = "$v"',
    ),
    "config module": module("import $m", "$q$m.word"),
    "closure": Kind(
        """
def $x_make(word):
    def put(new):
        nonlocal word
        word = new
    return (lambda: word), put
$x, $x_put = $x_make("$v")""",
        "$q$x()",
        '$q$x_put("$v")',
    ),
    "functools.cache accessor": setting(
        '@functools.cache\ndef $x(): return types.SimpleNamespace(word="unset")',
        "$q$x().word",
        '$q$x().word = "$v"',
    ),
    "lazy global": setting(
        """
$x_config = None
def $x():
    global $x_config
    if $x_config is None: $x_config = {}
    return $x_config""",
        '$q$x()["word"]',
        '$q$x()["word"] = "$v"',
    ),
    "lazy global that a generator may fill": Kind(
        """
$x_config = None
def $x():
    global $x_config
    if $x_config is None: $x_config = {"word": "$v"}
    return $x_config""",
        '$q$x()["word"]',
        '$q$x()["word"] = "$v"',
    ),
    "module with a setter": setting(
        "import $m", '"{c.word}".format(c=$q$m)', '$q$m.set_word("$v")', files={"$m.py": SETTER}
    ),
    "class with a setter": Kind(
        """
class $x:
    word = "$v"
    @classmethod
    def set_word(cls, new): cls.word = new""",
        "$q$x().word",
        '$q$x.set_word("$v")',
    ),
    "ContextVar": setting('$x = contextvars.ContextVar("$x")', "$q$x.get()", '$q$x.set("$v")'),
    "class attribute": attribute('class $x: word = "$v"'),
    "inherited class attribute": Kind(
        'class $x_Base: word = "$v"\nclass $x($x_Base): pass', "$q$x().word", '$q$x.word = "$v"'
    ),
}

CODE = {
    "late registration": setting(
        """
$x = {}
def $x_register(function):
    $x["flux"] = function
    return function""",
        '$q$x["flux"]()',
        '@$q$x_register\ndef $x_flux(): return "$v"',
    ),
    "singledispatch": setting(
        '@functools.singledispatch\ndef $x(n): return "unset"',
        "$q$x(n)",
        '@$q$x.register(int)\ndef $x_int(n): return "$v"',
    ),
    "registered subclass": setting(
        """
class $x:
    known = {}
    def __init_subclass__(cls): $x.known["flux"] = cls""",
        '$q$x.known["flux"]().code()',
        'class $x_Flux($q$x):\n    def code(self): return "$v"',
    ),
    "replaced method": Kind(
        'class $x:\n    def code(self): return "$v"',
        "$q$x().code()",
        '$q$x.code = lambda self: "$v"',
    ),
    "default value": Kind(
        'def $x(word="$v"): return word', "$q$x()", '$q$x.__defaults__ = ("$v",)'
    ),
    "keyword default": Kind('def $x(*, word="$v"): return word', "$q$x()"),
    "import in the body": module("def $x():\n    import $m\n    return $m.word", "$q$x()"),
    "import in the body, passed on": module(
        "def $x_of(config): return config.word\ndef $x():\n    import $m\n    return $x_of($m)",
        "$q$x()",
    ),
    "package imported in the body": Kind(
        "def $x():\n    import $m\n    return $m.inner.flux.code()", "$q$x()", files=PACKAGE
    ),
    "importlib, a value": module("", 'importlib.import_module("$m").word'),
    "importlib, a function": Kind(
        "", 'importlib.import_module("$m.inner.flux").code()', files=PACKAGE
    ),
    "computed name": Kind(
        'def $x_flux(): return "$v"\ndef $x(name): return globals()["$x_" + name]()', '$q$x("flux")'
    ),
    "inspect.getsource": Kind("def $x():\n    pass  # $v", "inspect.getsource($q$x).split()[-1]"),
    "docstring": Kind('def $x(): "$v"', "$q$x.__doc__"),
    "function attribute": attribute('def $x(): pass\n$x.word = "$v"'),
    "function name": Kind("def $x_$v(): pass\n$x = $x_$v", "$q$x.__name__[-2:]"),
    "field order": Kind(
        """
@dataclasses.dataclass
class $x:
$f""",
        "dataclasses.fields($q$x)[0].name",
    ),
}

OUTSIDE = {
    "file": template('def $x():\n    with open("$m.txt") as file: return file.read()'),
    "file by pathlib": template("", 'pathlib.Path("$m.txt").read_text()'),
    "file beside the code": template(
        'def $x(): return pathlib.Path(__file__).with_name("$m.txt").read_text()'
    ),
    "file behind lru_cache": template(
        "@functools.lru_cache\ndef $x(name): return pathlib.Path(name).read_text()",
        '$q$x("$m.txt")',
        memoized=True,
    ),
    "file behind a dict memo": template(
        """
$x_memo = {}
def $x(name):
    if name not in $x_memo: $x_memo[name] = pathlib.Path(name).read_text()
    return $x_memo[name]""",
        '$q$x("$m.txt")',
        memoized=True,
    ),
    "Jinja": template(
        'import jinja2\n$x = jinja2.Environment(loader=jinja2.FileSystemLoader("$m"))',
        '$q$x.get_template("kernel").render()',
        files={"$m/kernel": '{% include "word" %}', "$m/word": "$v"},
        memoized=True,
    ),
    "Jinja global": setting(
        'import jinja2\n$x = jinja2.Environment(loader=jinja2.FileSystemLoader("$m"))',
        '$q$x.get_template("kernel").render()',
        '$q$x.globals["word"] = "$v"',
        files={"$m/kernel": "{{ word }}"},
    ),
    "Mako": template(
        'import mako.lookup\n$x = mako.lookup.TemplateLookup(["$m"])',
        '$q$x.get_template("kernel").render()',
        files={"$m/kernel": "$v"},
        memoized=True,
    ),
    "os.listdir": template("", 'os.listdir("$m")[0]', files={"$m/$v": ""}),
    "glob": template("", 'next(pathlib.Path("$m").glob("*.c")).stem', files={"$m/$v.c": ""}),
    "file that may not exist": template(
        """
def $x():
    return pathlib.Path("$m.txt").read_text() if os.path.exists("$m.txt") else "va" """,
        optional=True,
    ),
    "file that may not open": template(
        """
def $x():
    try: return pathlib.Path("$m.txt").read_text()
    except FileNotFoundError: return "va" """,
        optional=True,
    ),
    "os.environ": variable('os.environ["$m"]'),
    "os.getenv": variable('os.getenv("$m", "va")', optional=True),
    "in os.environ": variable('(os.environ["$m"] if "$m" in os.environ else "va")', optional=True),
}

MEMOS = {
    "dict memo": Kind(
        """
$x_memo = {}
def $x(n):
    if n not in $x_memo: $x_memo[n] = "$v"
    return $x_memo[n]""",
        "$q$x(n)",
    ),
    "lru_cache memo": Kind('@functools.lru_cache\ndef $x(n): return "$v"', "$q$x(n)"),
    "counter": Kind(
        '$x_calls = 0\ndef $x():\n    global $x_calls\n    $x_calls += 1\n    return "$v"', "$q$x()"
    ),
    "counter in a dict": Kind(
        '$x_stats = {"calls": 0}\ndef $x():\n    $x_stats["calls"] += 1\n    return "$v"', "$q$x()"
    ),
    "list of calls": Kind(
        '$x_log = []\ndef $x(n):\n    $x_log.append(n)\n    return "$v"', "$q$x(n)"
    ),
}

LEAVES = CONFIGS | CODE | OUTSIDE | MEMOS

HELPERS = {
    "helper": Kind("def $x(n): return $b", "$q$x(n)"),
    "lambda in a table": Kind('$x = {"flux": lambda n: $b}', '$q$x["flux"](n)'),
    "partial": Kind("def $x_of(m, n): return $b\n$x = functools.partial($x_of, 0)", "$q$x(n)"),
    "callable object": Kind(
        "class $x_Term:\n    def __call__(self, n): return $b\n$x = $x_Term()", "$q$x(n)"
    ),
    "overridden method": Kind(
        """
class $x_Base:
    def code(self, n): return self.flux(n)
    def flux(self, n): return "base"
class $x($x_Base):
    def flux(self, n): return $b""",
        "$q$x().code(n)",
    ),
    "decorated helper": Kind(
        """
def $x_traced(function):
    @functools.wraps(function)
    def wrapper(n): return function(n)
    return wrapper
@$x_traced
def $x(n): return $b""",
        "$q$x(n)",
    ),
    "decorator's wrapper": Kind(
        """
def $x_replaced(function):
    @functools.wraps(function)
    def wrapper(n): return function(n) + $b
    return wrapper
@$x_replaced
def $x(n): return "" """,
        "$q$x(n)",
    ),
}


def generator(define, read="$q$x(n)", assign="", function="$q$x", **more):
    return Kind(define, read, assign, function=function, **more)


# In these, `$c` is `$b` without the part's own word, which comes from the argument.
GENERATORS = {
    "cached function": generator("@cached\ndef $x(n): return $b"),
    "cached closure": generator(
        """
def $x_make(word):
    @cached
    def kernel(n): return word + $c
    return kernel
$x = $x_make("$v")"""
    ),
    "method under key=": generator(
        """
class $x:
    def flux(self, n): return $b
    @cached(key=lambda self, n: n)
    def kernel(self, n): return self.flux(n)""",
        "$q$x().kernel(n)",
        function="$q$x.kernel",
    ),
    "subclasses under key=": generator(
        """
class $x_Solver:
    @cached(key=lambda self, n: n)
    def kernel(self, n): return self.flux() + $c
class $x_va($x_Solver):
    def flux(self): return "va"
class $x_vb($x_Solver):
    def flux(self): return "vb"
class $x_vc($x_Solver):
    def flux(self): return "vc"
$x = $x_$v()""",
        "$q$x.kernel(n)",
        "$q$x = $q$x_$v()",
        function="$q$x_Solver.kernel",
    ),
    "method under register_key": generator(
        """
class $x_Mesh:
    cell = "quad"
    def jacobian(self, n): return $b
spmdcache.register_key($x_Mesh, lambda mesh: mesh.cell)
@cached
def $x(mesh, n): return mesh.jacobian(n)""",
        "$q$x($q$x_Mesh(), n)",
    ),
    "argument's class attribute": generator(
        """
class $x_Base: word = "$v"
class $x_Model($x_Base): pass
@cached
def $x(model, n): return model.word + $c""",
        "$q$x($q$x_Model(), n)",
        '$q$x_Model.word = "$v"',
    ),
    "package as an argument": generator(
        "import $m\n@cached\ndef $x(model, n): return model.inner.flux.code() + $c",
        "$q$x($q$m, n)",
        files=PACKAGE,
    ),
    "attribute dict as an argument": generator(
        """
class $x_Options(dict): __getattr__ = dict.__getitem__
$x_options = $x_Options(word="$v")
@cached
def $x(options, n): return options.word + $c""",
        "$q$x($q$x_options, n)",
        '$q$x_options["word"] = "$v"',
    ),
    "argument with a lazy attribute": generator(
        """
class $x_Element:
    def __init__(self, word): self.word, self._table = word, None
    @property
    def table(self):
        if self._table is None: self._table = [self.word]
        return self._table
    @cached
    def kernel(self, n): return self.table[0] + $c
$x = $x_Element("$v")""",
        "$q$x.kernel(n)",
        '$q$x = $q$x_Element("$v")',
        function="$q$x_Element.kernel",
        stored=False,
    ),
}

KINDS = LEAVES | HELPERS | GENERATORS
