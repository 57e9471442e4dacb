title: "MHLDet, Table 1: the layers, with 15 classes"
columns: [output, parameters, gflops]
counts: papers
size: 1024
rows:
  - name: 0 CBL
    config: mhldet_simd
    module: backbone.stem.0
    published: {output: 512x512x32, parameters: 928}
  - name: 1 CBL
    config: mhldet_simd
    module: backbone.stem.1
    published: {output: 256x256x64, parameters: 18560}
  - name: 2 ELAN
    config: mhldet_simd
    module: backbone.stage1
    published: {output: 256x256x128, parameters: 31104}
    note: >-
      The paper prints 128 channels, but its own parameter counts need 64.
  - name: 3 max pool
    config: mhldet_simd
    module: backbone.stage2.0.0
    published: {output: 128x128x128, parameters: 0}
    note: >-
      The paper prints 128 channels, but its own parameter counts need 64.
  - name: 4 SimAM
    config: mhldet_simd
    module: backbone.stage2.0.1
    published: {output: 128x128x64, parameters: 0}
  - name: 5 ELAN
    config: mhldet_simd
    module: backbone.stage2.1
    published: {output: 128x128x128, parameters: 115456}
  - name: 6 max pool
    config: mhldet_simd
    module: backbone.stage3.0
    published: {output: 64x64x128, parameters: 0}
  - name: 7 VNFE
    config: mhldet_simd
    module: backbone.stage3.1
    published: {output: 64x64x256, parameters: 242432}
  - name: 8 max pool
    config: mhldet_simd
    module: backbone.stage4.0
    published: {output: 32x32x256, parameters: 0}
  - name: 9 VNFE
    config: mhldet_simd
    module: backbone.stage4.1
    published: {output: 32x32x512, parameters: 966144}
  - name: 10 SPPE
    config: mhldet_simd
    module: neck.reduce_layers.2
    published: {output: 32x32x256, parameters: 936448}
  - name: 11 CBL
    config: mhldet_simd
    module: neck.upsample_layers.0.0
    published: {output: 32x32x128, parameters: 33024}
  - name: 12 Upsample
    config: mhldet_simd
    module: neck.upsample_layers.0.1
    published: {output: 64x64x128, parameters: 0}
  - name: 13 CBL
    config: mhldet_simd
    module: neck.reduce_layers.1
    published: {output: 64x64x128, parameters: 33024}
  - name: 14-15 Concat, ELAN
    config: mhldet_simd
    module: neck.top_down_layers.0
    published: {output: 64x64x128, parameters: 140032}
  - name: 16 CBL
    config: mhldet_simd
    module: neck.upsample_layers.1.0
    published: {output: 64x64x64, parameters: 8320}
  - name: 17 Upsample
    config: mhldet_simd
    module: neck.upsample_layers.1.1
    published: {output: 128x128x64, parameters: 0}
  - name: 18 CBL
    config: mhldet_simd
    module: neck.reduce_layers.0
    published: {output: 128x128x64, parameters: 8320}
  - name: 19-20 Concat, ELAN
    config: mhldet_simd
    module: neck.top_down_layers.1
    published: {output: 128x128x64, parameters: 35200}
  - name: 21 CACL
    config: mhldet_simd
    module: neck.downsample_layers.0
    published: {output: 64x64x128, parameters: 82432}
  - name: 22-23 Concat, ELAN
    config: mhldet_simd
    module: neck.bottom_up_layers.0
    published: {output: 64x64x128, parameters: 140032}
  - name: 24 CACL
    config: mhldet_simd
    module: neck.downsample_layers.1
    published: {output: 32x32x256, parameters: 328704}
  - name: 25-26 Concat, ELAN
    config: mhldet_simd
    module: neck.bottom_up_layers.1
    published: {output: 32x32x256, parameters: 558592}
  - name: 27 CBL
    config: mhldet_simd
    module: neck.out_layers.0
    published: {output: 128x128x128, parameters: 73984}
  - name: 28 CBL
    config: mhldet_simd
    module: neck.out_layers.1
    published: {output: 64x64x256, parameters: 295424}
  - name: 29 CBL
    config: mhldet_simd
    module: neck.out_layers.2
    published: {output: 32x32x512, parameters: 1180672}
  - name: 30 Detect
    config: mhldet_simd
    module: bbox_head
    published: {parameters: 55016}
  - name: Total
    config: mhldet_simd
    published: {parameters: 5283848}
