# The data behind the bundled `face` model: see docs/model-card.md for the command and the terms.
sets:
  - {path: wider-train, share: 58}
  - {path: aizoo-train, share: 9, labels: partial}
  - {path: kaggle-masks-train, share: 3, labels: partial}
  - {path: ilc-masks-train, share: 4, labels: partial}
  - {path: mtfl-train, share: 5, assume_bare: true}
  - {path: voc07-train, share: 13, assume_bare: true, classes: {"*": background}}
  - {path: coco-person-train, share: 7, assume_bare: true, classes: {"0": person, "*": background}}
  - {path: inria-train, share: 1, assume_bare: true}
