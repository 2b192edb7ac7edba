"""Draws speed-ups as an SVG of horizontal bars on a logarithmic scale."""

import math

WIDTH, LEFT, RIGHT, TOP = 760, 150, 50, 58
BAR, GAP = 11, 9
COLOURS = {
    "Inductor": "#9aa3ad",
    "ONNX Runtime": "#e0b25c",
    "Stator": "#1f6feb",
    "Stator, frozen": "#0a3069",
}


def text(x, y, words, anchor="start", size=12):
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-size="{size}">{words}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(title, gains):
    """`gains` is {workload: {a key of COLOURS: speed-up}}. Each bar starts at 1."""
    every = [gain for bars in gains.values() for gain in bars.values()]
    lowest = math.floor(math.log2(min(0.5, *every)))
    highest = math.ceil(math.log2(max(2, *every)))
    height = TOP + BAR * len(every) + GAP * len(gains) + 24

    def position(gain):
        return LEFT + (WIDTH - LEFT - RIGHT) * (math.log2(gain) - lowest) / (highest - lowest)

    shapes = [box(0, 0, WIDTH, height, "#fff"), text(12, 22, title, size=14)]
    shown = [who for who in COLOURS if any(who in bars for bars in gains.values())]
    for i, who in enumerate(shown):
        x = LEFT + 130 * i
        shapes += [box(x, 33, BAR, BAR, COLOURS[who]), text(x + 16, 43, who)]
    for gain in (2.0**power for power in range(lowest, highest + 1)):
        colour = "#57606a" if gain == 1 else "#e6e8eb"
        shapes.append(box(position(gain), TOP - 4, 1, height - TOP - 20, colour))
        shapes.append(text(position(gain), height - 8, f"{gain:.3g}x", "middle"))
    y = TOP
    for name, bars in gains.items():
        shapes.append(text(12, y + BAR * len(bars) / 2 + 4, name))
        for who, gain in bars.items():
            begin, end = sorted((position(1), position(gain)))
            shapes.append(box(begin, y, end - begin, BAR - 1, COLOURS[who]))
            shapes.append(text(end + 4, y + BAR - 2, f"{gain:.2f}", size=10))
            y += BAR
        y += GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" fill="#1f2328">\n' + "\n".join(shapes) + "\n</svg>\n"
    )
