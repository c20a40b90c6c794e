"""Reads a batch with other people's code: `other_readers.py FORMAT BATCH RESULT.json`."""

import json
import sys
from pathlib import Path

DATUMARO = {
    "coco": ("", "coco_instances"),
    "cvat": ("annotations.xml", "cvat"),
    "kitti": ("", "kitti_detection"),
    "yolo": ("", "yolo"),
}


def with_datumaro(path, importer):
    import datumaro

    dataset = datumaro.Dataset.import_from(str(path), importer)
    names = dataset.categories()[datumaro.AnnotationType.label]
    return {
        Path(item.id).name: [
            (names[box.label].name, [round(edge) for edge in box.points])
            for box in item.annotations
        ]
        for item in dataset
    }


def with_label_studio(batch):
    """Validates the tasks, accepts each prediction as it is, and exports them as COCO."""
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    config, tasks = (
        (batch / "label_config.xml").read_text(),
        json.loads((batch / "tasks.json").read_text()),
    )
    interface = LabelInterface(config)
    interface.validate()
    # `validate_task` fails inside the SDK on any task that has predictions, so they go apart.
    assert all(
        interface.validate_task({"data": task["data"]})
        and interface.validate_prediction(*task["predictions"])
        for task in tasks
    )
    accepted = [
        {"id": n, "data": task["data"], "annotations": task["predictions"]}
        for n, task in enumerate(tasks)
    ]
    done, back = batch.with_name("done.json"), batch.with_name("back")
    done.write_text(json.dumps(accepted))
    Converter(config, str(batch), download_resources=False).convert_to_coco(
        str(done), str(back), is_dir=False
    )
    coco = json.loads((back / "result.json").read_text())
    names = {category["id"]: category["name"] for category in coco["categories"]}
    return {
        Path(image["file_name"]).stem: [
            (names[one["category_id"]], [round(edge) for edge in (x, y, x + width, y + height)])
            for one in coco["annotations"]
            for x, y, width, height in [one["bbox"]]
            if one["image_id"] == image["id"]
        ]
        for image in coco["images"]
    }


if __name__ == "__main__":
    form, batch, result = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    if form == "coco":
        # Where CVAT puts a COCO file that is uploaded by itself.
        (batch / "annotations").mkdir()
        (batch / "annotations.json").rename(batch / "annotations/instances_default.json")
    if form in DATUMARO:
        found = with_datumaro(batch / DATUMARO[form][0], DATUMARO[form][1])
    else:
        found = with_label_studio(batch)
    result.write_text(json.dumps(found))
