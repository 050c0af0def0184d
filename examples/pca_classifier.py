"""PCA and a classifier from scikit-learn, computed on our tensors: on the GPU if there is one.

python -m examples.pca_classifier
"""

import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, when it is imported

import sklearn
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

import gpu_tensor as gt

COMPONENTS = 30


def fit_and_predict(images, labels):
    """The fitted pipeline, and its guesses and the truth for a quarter that it has not seen."""
    known_images, new_images, known_labels, new_labels = train_test_split(
        images, labels, test_size=0.25, random_state=0
    )
    model = make_pipeline(PCA(COMPONENTS, svd_solver="full"), LinearDiscriminantAnalysis())
    return model, model.fit(known_images, known_labels).predict(new_images), new_labels


def main():
    images, labels = load_digits(return_X_y=True)
    with sklearn.config_context(array_api_dispatch=True):
        model, guesses, truth = fit_and_predict(gt.tensor(images), gt.tensor(labels))
        accuracy = accuracy_score(truth, guesses)
    _, numpy_guesses, _ = fit_and_predict(images, labels)

    explained = model[0].explained_variance_ratio_.sum().item()
    print(f"device: {guesses.device}")
    print(f"{COMPONENTS} components explain {explained:.1%} of the variance")
    print(f"accuracy: {accuracy:.1%} of {len(truth)} digits")
    print(f"guesses that differ from NumPy's: {(guesses != numpy_guesses).sum().item()}")


if __name__ == "__main__":
    main()
