runner_type = "mmrs.engine.Runner"
default_scope = "mmyolo"
custom_imports = dict(imports=["mmrs"])

randomness = dict(seed=0)
device = "auto"

speed = dict(
    amp="auto",  # mixed precision where it is native; assignment, loss and decoding stay in fp32
    channels_last=True,
    fused_optimizer="auto",  # on where the optimiser has a fused form
    graph="auto",  # on a GPU, replay each batch as a CUDA graph; True does with your modules too
    compile=False,  # "regions" fuses BatchNorm and SimAM; True or a mode compiles the network
    cache_gb="auto",  # decoded images kept in RAM, per machine: 40% of what is free
    gpu_cache_gb=0,
    renderer="auto",  # "torch" with a GPU cache, else "opencv"
)

val_cfg = dict(type="DetectionValLoop")
test_cfg = dict(type="DetectionTestLoop")
val_evaluator = dict(type="DetectionMetric")
test_evaluator = dict(type="DetectionMetric")

default_hooks = dict(
    runtime_info=dict(type="LossLogHook"),
    logger=dict(type="LoggerHook", interval=50, ignore_last=False),
    checkpoint=dict(type="RunFilesHook"),
    sampler_seed=None,
)
log_processor = dict(window_size=50)
env_cfg = dict(cudnn_benchmark=True)
