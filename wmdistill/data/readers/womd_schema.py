"""What is used of Waymo's messages and of tf.Example, declared without generated code."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POSE = ("2 center_x", "3 center_y", "4 center_z", "5 heading")
# Each field is "number name type"; `[]` marks a repeated one. Enums are read as plain integers.
# States and points are kept as bytes, to be decoded many at a time.
_MESSAGES = {
    "Scenario": (
        "1 timestamps_seconds double[]",
        "2 tracks Track[]",
        "4 objects_of_interest int32[]",
        "5 scenario_id bytes",
        "6 sdc_track_index int32",
        "7 dynamic_map_states DynamicMapState[]",
        "8 map_features MapFeature[]",
        "10 current_time_index int32",
        "11 tracks_to_predict RequiredPrediction[]",
    ),
    "Track": ("1 id int32", "2 object_type int32", "3 states bytes[]"),
    "ObjectStates": (
        "2 center_x double[]",
        "3 center_y double[]",
        "4 center_z double[]",
        "5 length float[]",
        "6 width float[]",
        "7 height float[]",
        "8 heading float[]",
        "9 velocity_x float[]",
        "10 velocity_y float[]",
        "11 valid bool[]",
    ),
    "RequiredPrediction": ("1 track_index int32",),
    "DynamicMapState": ("1 lane_states LaneState[]",),
    "LaneState": ("1 lane int64", "2 state int32", "3 stop_point bytes"),
    "MapFeature": (
        "1 id int64",
        "3 lane Lane",
        "4 road_line Line",
        "5 road_edge Line",
        "7 stop_sign StopSign",
        "8 crosswalk Polygon",
        "9 speed_bump Polygon",
        "10 driveway Polygon",
    ),
    "MapPoints": ("1 x double[]", "2 y double[]", "3 z double[]"),
    "Lane": (
        "1 speed_limit_mph double",
        "2 type int32",
        "8 points bytes[]",
        "9 entry_lanes int64[]",
        "10 exit_lanes int64[]",
        "11 left_neighbors LaneNeighbor[]",
        "12 right_neighbors LaneNeighbor[]",
    ),
    "LaneNeighbor": (
        "1 feature_id int64",
        "2 self_start_index int32",
        "3 self_end_index int32",
        "4 neighbor_start_index int32",
        "5 neighbor_end_index int32",
    ),
    "Line": ("1 type int32", "2 points bytes[]"),
    "StopSign": ("1 lane int64[]", "2 points bytes[]"),
    "Polygon": ("1 points bytes[]",),
    "ScenarioName": ("5 scenario_id bytes",),
    "RolloutsName": ("1 scenario_id bytes",),
    "ScenarioRollouts": ("2 joint_scenes JointScene[]",),
    "JointScene": ("1 simulated_trajectories Trajectory[]",),
    "Trajectory": (*(f"{field} float[]" for field in _POSE), "6 object_id int32"),
    "Submission": (
        "1 scenario_rollouts PackedRollouts[]",
        "2 submission_type int32",
        "3 account_name string",
        "4 unique_method_name string",
        "5 authors string[]",
        "9 uses_lidar_data bool",
        "10 uses_camera_data bool",
        "11 uses_public_model_pretraining bool",
        "12 num_model_parameters string",
        "14 acknowledge_complies_with_closed_loop_requirement bool",
    ),
    # For writing: a packed list of floats is the bytes of its array.
    "PackedRollouts": ("1 scenario_id string", "2 joint_scenes PackedScene[]"),
    "PackedScene": ("1 simulated_trajectories PackedTrajectory[]",),
    "PackedTrajectory": (*(f"{field} bytes" for field in _POSE), "6 object_id int32"),
    "Example": ("1 features Features",),
    "Features": ("1 feature FeatureEntry[]",),
    "FeatureEntry": ("1 key bytes", "2 value Feature"),
    "Feature": ("1 text BytesList", "2 floats FloatList", "3 integers Int64List"),
    "BytesList": ("1 value bytes[]",),
    "FloatList": ("1 value float[]",),
    "Int64List": ("1 value int64[]",),
}


def _classes(*names: str) -> list[Any]:
    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="womd.proto", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for declaration in fields:
            number, name, kind = declaration.removesuffix("[]").split()
            label = Field.LABEL_REPEATED if declaration.endswith("[]") else Field.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, kind
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Scenario, Example = _classes("Scenario", "Example")
ObjectStates, MapPoints = _classes("ObjectStates", "MapPoints")
ScenarioName, RolloutsName = _classes("ScenarioName", "RolloutsName")
ScenarioRollouts, Submission = _classes("ScenarioRollouts", "Submission")
