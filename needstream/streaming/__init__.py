"""The Faust agents that run the pipeline on Kafka, and the clients that send posts and report their status."""
