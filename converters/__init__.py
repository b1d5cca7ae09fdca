"""From a checkpoint, a rival's weights or an `nn.Module` to a checked, self-describing model file."""

from edgeface.spec import Layout, Level

from .api import Report, export, export_module
from .preprocessing import Normalisation

__all__ = ["Layout", "Level", "Normalisation", "Report", "export", "export_module"]
