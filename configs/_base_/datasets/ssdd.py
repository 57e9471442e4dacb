# It has no validation list, and its whole training list is trained on.
data = dict(root="data/ssdd", format="voc", mode="resize", roles=dict(train=["train", "val"]))
num_classes = 1
img_scale = 640
detections = dict(score_thr=0.001, max_per_img=300)

train_dataloader = dict(batch_size=4, num_workers="auto")
val_dataloader = dict(batch_size=8, num_workers=8)
test_dataloader = dict(batch_size=8, num_workers=8)
