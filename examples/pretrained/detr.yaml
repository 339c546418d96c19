# scnn compare model=examples/pretrained/detr.yaml source=VIDEO width=512 conf=0.7
_target_: detr.build
preprocess: detr.preprocess
postprocess: detr.postprocess
