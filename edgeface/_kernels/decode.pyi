from ..arrays import Floats

def decode(
    predictions: Floats,
    anchors: Floats,
    min_logit: float,
    side_distance: bool,
    centre_variance: float,
    size_variance: float,
    landmarks: int,
    scale_x: float,
    scale_y: float,
    width: float,
    height: float,
) -> Floats: ...
