data = dict(root="data/simd", format="simd", mode="auto")
num_classes = 15
img_scale = 1024
detections = dict(score_thr=0.001, max_per_img=300)

train_dataloader = dict(batch_size=4, num_workers="auto")
val_dataloader = dict(batch_size=8, num_workers=8)
test_dataloader = dict(batch_size=8, num_workers=8)
