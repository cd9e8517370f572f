"""MQTT: the embedded broker, and a connection to each validator's."""
