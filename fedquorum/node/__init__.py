"""One member's process: it runs the round over MQTT."""
