# Every parameter at its default. Copy this file, and name it with config:=FILE.
# ROS can't tell the type of an empty list, so those lines are comments.

/**/detector:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # A model folder, or `starter`. Required.
    model: ""
    # `auto`, `tensorrt`, `tensorrt-fp32` or `onnxruntime`.
    backend: "auto"
    # Publish boxes from this score. Launch lowers it to the policy's.
    min_score: 0.3
    # CPU threads for ONNX Runtime; 0 for one a core.
    threads: 0

/**/filter:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # Another detector's `Detection2DArray` topics, one for each camera.
    # detection_topics: []
    # That detector's name, as `fit --source` gave it.
    source: ""
    # A policy file, a model folder with one, or `starter`. Required.
    policy: ""
    # A policy for each camera, in place of `policy`.
    # camera_policies: []
    # Mark boxes, but discard none.
    shadow: false

/**/logger:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # Another detector's `Detection2DArray` topics, one for each camera.
    # detection_topics: []
    # That detector's name, as `fit --source` gave it.
    source: ""
    # The store's folder.
    store: "~/.ros/oss_perception/store"
    # The store's size limit.
    max_gb: 20.0
    # The disk space to leave free.
    min_free_gb: 1.0
    # A policy whose calibration ranks the frames.
    policy: ""
    # A SET against which to publish the running OSS.
    reference: ""
    # The name that frames keep as their origin. Default: the start time.
    recording: ""
