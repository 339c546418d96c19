"""A pretrained DETR on a video from a fixed camera. Run it as: python detr.py VIDEO"""

import sys
from itertools import islice

import av
import torch
from transformers import DetrForObjectDetection

import scnn

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)


def build():
    return DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")


def preprocess(pixels):
    return (pixels / 255 - MEAN.to(pixels.device)) / STD.to(pixels.device)


def postprocess(outputs):
    scores, labels = outputs.logits.softmax(-1)[..., :-1].max(-1)  # the last class is "no object"
    centres, sizes = outputs.pred_boxes.chunk(2, -1)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    return [{"boxes": corners[i], "scores": scores[i], "labels": labels[i]} for i in range(len(corners))]


if __name__ == "__main__":
    model, fast = build(), None
    video = (frame.to_ndarray(format="rgb24") for frame in av.open(sys.argv[1]).decode(video=0))
    while snippet := [torch.from_numpy(frame) for frame in islice(video, 16)]:
        frames = preprocess(torch.stack(snippet).permute(0, 3, 1, 2))
        fast = fast or scnn.accelerate(model, frames)
        for found in postprocess(fast(frames)):
            print([model.config.id2label[label] for label in found["labels"][found["scores"] > 0.7].tolist()])
