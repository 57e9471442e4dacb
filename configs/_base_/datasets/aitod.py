data = dict(root="data/aitod", format="aitod", mode="auto")
num_classes = 8
img_scale = 800
detections = dict(score_thr=0.001, max_per_img=3000)

train_dataloader = dict(batch_size=16, num_workers="auto")
val_dataloader = dict(batch_size=8, num_workers=8)
test_dataloader = dict(batch_size=8, num_workers=8)
