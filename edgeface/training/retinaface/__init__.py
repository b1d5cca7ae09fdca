"""RetinaFace with attention, for mask wearing. docs/papers.md has the choices made where the paper is silent."""
