"""Classifies scikit-learn's handwritten digits by soft nearest neighbours.

python -m examples.digits
"""

import time

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import gpu_tensor as gt

TEMPERATURE = 60.0


def classify(images, known_images, known_labels):
    """The probability of each digit: known images vote, the nearer the louder."""
    closeness = 2 * images @ known_images.T - (known_images * known_images).sum(1)
    votes = gt.softmax(closeness / TEMPERATURE, dim=1)
    return votes @ gt.nn.functional.one_hot(known_labels, 10).float()


def main():
    split = train_test_split(*load_digits(return_X_y=True), test_size=0.25, random_state=0)
    known_images, images = (gt.tensor(each, dtype=gt.float32) for each in split[:2])
    known_labels, labels = (gt.tensor(each) for each in split[2:])

    for run in ("first run", "second run"):  # on a GPU the first may compile kernels
        start = time.perf_counter()
        probabilities = classify(images, known_images, known_labels)
        accuracy = (probabilities.argmax(1) == labels).float().mean().item()
        confidence = probabilities.gather(1, labels[:, None]).mean().item()
        print(f"{run}: {(time.perf_counter() - start) * 1000:.1f} ms")

    name = gt.cuda.get_device_name() if images.is_cuda else "NumPy"
    print(f"device: {images.device} ({name})")
    print(f"accuracy: {accuracy:.1%} of {len(labels)} digits")
    print(f"mean probability of the true digit: {confidence:.3f}")


if __name__ == "__main__":
    main()
