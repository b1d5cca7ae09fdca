# The data behind the bundled `person` model: see docs/model-card.md for the command and the terms.
sets:
  - {path: voc07-train, share: 42, classes: {"*": background}}
  - {path: coco-person-train, share: 30, classes: {"0": person, "*": background}}
  - {path: inria-train, share: 28}
