# Whole images, which are cropped as they are loaded.
data = dict(root="data/dota", format="dota", mode="crop")
num_classes = 15
img_scale = 1024
detections = dict(score_thr=0.001, max_per_img=2000)

train_dataloader = dict(batch_size=8, num_workers="auto")
val_dataloader = dict(batch_size=8, num_workers=8)
test_dataloader = dict(batch_size=8, num_workers=8)
