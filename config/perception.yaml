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
    # Exit, to be restarted, after this many seconds stuck on one frame.
    hang_timeout: 5.0
    # Call a repeated image frozen. Switch it off for a simulator.
    frozen_check: true
    # The bits that a 16-bit camera uses, from 8 to 16; 0 to estimate them.
    bit_depth: 0
    # A frame is stale this many seconds after its stamp; 0 for never.
    max_age: 0.5
    # A model folder, or `starter`. Required to detect.
    model: ""
    # Behind another detector: load no model, and only judge the camera.
    watch_only: false
    # `auto`, `tensorrt`, `tensorrt-fp32`, `openvino` or `onnxruntime`.
    backend: "auto"
    # Publish boxes from this score. The weak ones are for the tracker alone.
    min_score: 0.05
    # CPU threads for each frame; 0 for one a core.
    threads: 0

/**/filter:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # Exit, to be restarted, after this many seconds stuck on one frame.
    hang_timeout: 5.0
    # A frame is stale this many seconds after its stamp; 0 for never.
    max_age: 0.5
    # Another detector's topics, one for each camera.
    # detection_topics: []
    # That detector's name, as `fit --source` gave it.
    source: ""
    # Names for its class ids: `0=person,2=car`, or a YAML file of such pairs.
    class_map: ""
    # `WIDTHxHEIGHT` of its network's input, if its boxes are in those pixels.
    network_size: ""
    # How it fits the image into that: `stretch`, `pad_evenly` or `pad_after`.
    network_fit: ""
    # The input is silent after this many seconds without a frame.
    max_silence: 0.5
    # A policy file, a model folder with one, or `starter`. Required.
    policy: ""
    # A policy for each camera, in place of `policy`.
    # camera_policies: []
    # Mark boxes, but discard none.
    shadow: false
    # Also publish for Autoware's fusion, on one `rois` topic for each camera.
    # autoware_topics: []

/**/tracker:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # Exit, to be restarted, after this many seconds stuck on one frame.
    hang_timeout: 5.0
    # A frame is stale this many seconds after its stamp; 0 for never.
    max_age: 0.5
    # Another detector's topics, one for each camera.
    # detection_topics: []
    # That detector's name, as `fit --source` gave it.
    source: ""
    # Names for its class ids: `0=person,2=car`, or a YAML file of such pairs.
    class_map: ""
    # `WIDTHxHEIGHT` of its network's input, if its boxes are in those pixels.
    network_size: ""
    # How it fits the image into that: `stretch`, `pad_evenly` or `pad_after`.
    network_fit: ""
    # The input is silent after this many seconds without a frame.
    max_silence: 0.5
    # Each camera's `CameraInfo`. Default: `camera_info` beside its images.
    # camera_info_topics: []
    # A ROS or KITTI calibration for each camera, in place of `CameraInfo`.
    # camera_files: []
    # Each camera's metres above the road. It overrides its transform's.
    # camera_heights: []
    # The degrees by which each looks down. With these, no transform is read.
    # camera_pitches: []
    # A frame on the ground. Default: `base_footprint`, or else `base_link`.
    vehicle_frame: ""
    # The static transforms.
    transforms_topic: "/tf_static"
    # The vehicle's own motion, which is used if it comes.
    odometry_topic: "/odom"
    # A YAML file of the tracker's own settings.
    tracker_settings: ""

/**/logger:
  ros__parameters:
    # One raw or compressed topic for each camera.
    image_topics: ["/camera/image_raw"]
    # Configure and activate without a lifecycle manager.
    autostart: true
    # For replay: take no input until the next node listens.
    lockstep: false
    # Exit, to be restarted, after this many seconds stuck on one frame.
    hang_timeout: 60.0
    # Call a repeated image frozen. Switch it off for a simulator.
    frozen_check: true
    # The bits that a 16-bit camera uses, from 8 to 16; 0 to estimate them.
    bit_depth: 0
    # Another detector's topics, one for each camera.
    # detection_topics: []
    # That detector's name, as `fit --source` gave it.
    source: ""
    # Names for its class ids: `0=person,2=car`, or a YAML file of such pairs.
    class_map: ""
    # `WIDTHxHEIGHT` of its network's input, if its boxes are in those pixels.
    network_size: ""
    # How it fits the image into that: `stretch`, `pad_evenly` or `pad_after`.
    network_fit: ""
    # The store's folder.
    store: "~/.ros/oss_perception/store"
    # The store's size limit; 0 keeps its own, at first 20 GB.
    max_gb: 0.0
    # The disk space to leave free.
    min_free_gb: 1.0
    # A policy, for its protected classes. Launch gives it the filter's.
    policy: ""
    # A labelled set to publish the running OSS against.
    reference: ""
    # The name that frames keep as their origin. Default: the start time.
    recording: ""
