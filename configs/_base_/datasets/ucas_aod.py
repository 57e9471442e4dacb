data = dict(root="data/ucas_aod", format="ucas_aod", mode="auto")
num_classes = 2
img_scale = 1024
detections = dict(score_thr=0.001, max_per_img=300)

train_dataloader = dict(batch_size=4, num_workers="auto")
val_dataloader = dict(batch_size=8, num_workers=8)
test_dataloader = dict(batch_size=8, num_workers=8)
