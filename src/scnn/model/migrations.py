"""Each function takes a checkpoint's contents from one released format to the next, in place."""

from typing import Any


def _from_format_1(stored: dict[str, Any]) -> None:
    spec, run = stored["scnn"]["spec"], stored["scnn"]["run"]
    _rename_width(spec["backbone"])
    single_cell = {key: spec.pop(key) for key in ("anchors", "softplus_beta")}
    grid = spec["head"] == "grid"
    spec["head"] = {"_target_": f"scnn.tasks.box.{'GridHead' if grid else 'SingleCellHead'}"}
    spec["head"] |= {"hidden": spec.pop("hidden"), **({} if grid else single_cell)}
    spec["task"] = {"_target_": "scnn.tasks.box.BoxTask", "degree": run.pop("loss_degree")}
    spec["scheme"] = {"_target_": "scnn.schemes.Snippet", **{key: spec.pop(key) for key in ("m", "N", "rule", "norm")}}
    run["data"]["_target_"] = f"scnn.data.sources.{run['data']['name']}"
    # An IoU head that calls every box right leaves the confidence as it was, and a threshold of 0 shows every box.
    weights, run["threshold"] = stored["state_dict"], 0.0
    last = weights["detector.head.last.weight"]
    weights["detector.head.judge.weight"] = last.new_zeros(len(last) // 5, *last.shape[1:])
    weights["detector.head.judge.bias"] = last.new_full([len(last) // 5], 10.0)
    weights["detector.head.rivalry"] = last.new_zeros(())
    stored["scnn"]["format"] = 2


def _rename_width(description: Any) -> None:
    if isinstance(description, dict):
        if str(description.get("_target_")).startswith("scnn.network.backbones.") and "width" in description:
            description["channel_factor"] = description.pop("width")
        description = list(description.values())
    if isinstance(description, list):
        for item in description:
            _rename_width(item)


MIGRATIONS = (_from_format_1,)
