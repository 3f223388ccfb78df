"""How the speed and fleet benchmarks print their figures."""

from __future__ import annotations


def show(name: str, figure: str, target: str = "") -> None:
    print(f"{name:<52}{figure:<58}{f'target: {target}' if target else ''}".rstrip(), flush=True)


def show_costs(costs: dict[str, float]) -> None:
    show("  processor µs an event", ", ".join(f"{role} {seconds * 1e6:.2f}" for role, seconds in sorted(costs.items())))
