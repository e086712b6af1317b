from pathlib import Path

import pytest

from spmdcache import SettingsError, configure, settings


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        *[("strict", text, True) for text in ("1", "true", " YES ", "On\n")],
        *[("strict", text, False) for text in ("0", "False", "no", "OFF", "", "  ")],
        ("strict", "Warn", "warn"),
        ("strict_ignore", "a*, b ,", ("a*", "b")),
        ("cache_dir", "~/$PROJECT", Path("/home/me/waves")),
        ("cache_layers", "/a::/b c", (Path("/a"), Path("/b c"))),
        ("cache_size", "1.5 GiB", 3 << 29),
        ("cache_size", "500m", 500 << 20),
        ("cache_size", "4096", 4096),
        ("frozen", "on", True),
        ("frozen", "Warn", "warn"),
        ("cache_dir", "Off", "off"),
        ("cache_dir", "./off", Path("off").absolute()),
        ("timeout", "0.5", 0.5),
        ("log", "INFO", "info"),
    ],
)
def test_variables_are_read_as_people_type_them(monkeypatch, name, text, value):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("PROJECT", "waves")
    monkeypatch.setenv(f"SPMD_{name.upper()}", text)
    assert getattr(settings.from_environment(), name) == value


@pytest.mark.parametrize(
    ("variable", "text", "choices"),
    [
        ("SPMD_STRICT", "2", "0, 1, warn"),
        ("SPMD_FROZEN", "maybe", "0, 1, warn"),
        ("SPMD_CACHE_SIZE", "lots", "500M"),
        ("SPMD_TIMEOUT", "-1", "seconds"),
        ("SPMD_TIMEOUT", "nan", "seconds"),
        ("SPMD_LOG", "loud", "info, warning"),
    ],
)
def test_a_bad_value_is_refused_with_the_choices(monkeypatch, variable, text, choices):
    monkeypatch.setenv(variable, text)
    with pytest.raises(SettingsError, match=f"{variable}='{text}'.*{choices}"):
        settings.from_environment()


def test_configure_holds_for_its_block():
    before = settings.current()
    with configure(strict="warn", timeout=5):
        with configure(timeout=None, frozen=True):
            assert settings.current() == before._replace(strict="warn", frozen=True)
        assert settings.current() == before._replace(strict="warn", timeout=5)
    assert settings.current() == before


def test_a_bad_configure_changes_nothing():
    before = settings.current()
    with pytest.raises(SettingsError, match=r"no setting 'stricct'.*strict"):
        configure(timeout=5, stricct=True)
    assert settings.current() == before
