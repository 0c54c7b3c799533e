"""Typed, range-checked settings."""

from jmarl.settings.schema import (
    Count,
    Depth,
    Fraction,
    NonNegative,
    Period,
    Positive,
    Rate,
    Size,
    Steps,
    from_values,
    settings,
)
from jmarl.settings.shared import (
    NetworkSettings,
    OffPolicySettings,
    OnlineSettings,
    OnPolicySettings,
    Presets,
    QSettings,
    ValueSettings,
)

__all__ = [
    "Count",
    "Depth",
    "Fraction",
    "NetworkSettings",
    "NonNegative",
    "OffPolicySettings",
    "OnPolicySettings",
    "OnlineSettings",
    "Period",
    "Positive",
    "Presets",
    "QSettings",
    "Rate",
    "Size",
    "Steps",
    "ValueSettings",
    "from_values",
    "settings",
]
