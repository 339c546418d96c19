"""The figures that Wang, Xiong, Xu and Shi (AAAI 2019) published for the DAC 2018 data, at N = 16."""

DATA = "dac"
BASIS_SIZES = (None, 8, 10, 12, 14)
MAP = {
    "vgg11": (62.2, 56.5, 58.1, 58.3, 58.7),
    "vgg16": (61.9, 57.1, 57.2, 57.7, 58.3),
    "resnet18": (65.1, 57.4, 58.7, 60.0, 61.9),
    "resnet34": (64.0, 56.7, 59.2, 60.5, 62.2),
}
FPS = {
    "vgg11": (101, 181, 150, 130, 116),
    "vgg16": (65, 116, 98, 84, 72),
    "resnet18": (247, 363, 340, 304, 276),
    "resnet34": (161, 246, 225, 210, 188),
}
CATEGORIES = (
    "boat",
    "building",
    "car",
    "drone",
    "horseride",
    "paraglider",
    "person",
    "riding",
    "truck",
    "wakeboard",
    "whale",
)
VGG16_BY_CATEGORY = {
    None: (90.0, 91.3, 60.7, 50.1, 40.5, 60.1, 58.6, 80.4, 30.5, 28.8, 90.4),
    14: (91.0, 73.8, 76.6, 42.5, 24.3, 48.7, 65.7, 86.9, 28.7, 20.7, 82.3),
}
