"""Draws the traces of `cold_start.py`: a row for each rank, a bar for each piece of work."""

from html import escape

COLOURS = {"form compiler": "#0072b2", "loopy to C": "#e69f00", "C compiler": "#009e73"}
WIDTH, LEFT, RIGHT, ROW, BAR = 900, 60, 20, 22, 18


def stage(kind):
    if kind == "cc":
        return "C compiler"
    return "form compiler" if kind.startswith("compile_") else "loopy to C"


def text(x, y, words, **attributes):
    more = "".join(f' {name.replace("_", "-")}="{value}"' for name, value in attributes.items())
    return f'<text x="{x:.0f}" y="{y}"{more}>{escape(words)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def svg(traces):
    end = max(event["end"] for events in traces.values() for event in events)
    scale, y, parts = (WIDTH - LEFT - RIGHT) / end, 20, []
    for place, (name, colour) in enumerate((COLOURS | {"all else, or waiting": "#e8e8e8"}).items()):
        x = LEFT + 150 * place
        parts += [box(x, y - 11, 12, 12, colour), text(x + 18, y, name)]
    for name, events in traces.items():
        y += 30
        parts.append(text(LEFT, y, name, font_weight="bold"))
        y += 6
        for rank in range(1 + max(event["rank"] for event in events)):
            last = max(event["end"] for event in events)
            parts += [text(8, y + 13, f"rank {rank}"), box(LEFT, y, last * scale, BAR, "#e8e8e8")]
            own = [each for each in events if each["rank"] == rank]
            # A compiler may run inside a step, so it is drawn over it.
            bars = [each for each in own if not each["nested"]]
            for each in bars + [each for each in own if each["kind"] == "cc"]:
                width = max(0.5, (each["end"] - each["start"]) * scale - 0.7)
                colour = COLOURS[stage(each["kind"])]
                parts.append(box(LEFT + each["start"] * scale, y, width, BAR, colour))
            y += ROW
    y += 8
    parts.append(box(LEFT, y, end * scale, 1, "#444"))
    for second in range(0, int(end) + 1, max(1, round(end / 10))):
        x = LEFT + second * scale
        parts += [box(x, y, 1, 5, "#444"), text(x, y + 18, str(second), text_anchor="middle")]
    parts.append(text(WIDTH / 2, y + 36, "seconds since the script began", text_anchor="middle"))
    size = f'width="{WIDTH}" height="{y + 46}" viewBox="0 0 {WIDTH} {y + 46}"'
    start = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([start, box(0, 0, WIDTH, y + 46, "white"), *parts, "</svg>", ""])
