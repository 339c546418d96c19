"""The LightningModule and the DataModule in a Trainer of your own, without Hydra."""

from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import scnn
from scnn.data.dataset import Dataset
from scnn.data.module import VideoData
from scnn.model.spec import DetectorSpec
from scnn.training.module import DetectorModule

spec = DetectorSpec(
    backbone={"_target_": "scnn.network.backbones.ResNet", "depths": [1, 1], "channel_factor": 0.25},
    head={"_target_": "scnn.tasks.box.GridHead", "hidden": 32},
    scheme={"_target_": "scnn.schemes.Snippet", "m": 4, "N": 8, "rule": "projection"},
    height=64,
    width=64,
)
# Your own footage: {"_target_": "scnn.data.sources.videos", "root": "clips"}
dataset = Dataset({"_target_": "scnn.data.sources.demo", "clips": 20, "split": "video"})
data = VideoData(dataset, spec, batch_frames=16, batch_snippets=2)

best = ModelCheckpoint(monitor="val/mean_iou", mode="max")
trainer = Trainer(max_epochs=4, devices=1, callbacks=[best], logger=CSVLogger("outputs"), log_every_n_steps=10)
trainer.fit(DetectorModule(spec, lr=0.005), data)

trainer.test(DetectorModule.load_from_checkpoint(best.best_model_path), data)
print(next(scnn.load(best.best_model_path).stream(dataset.clips[0].entry.source)))
