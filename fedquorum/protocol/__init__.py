"""The round's rules and messages. Everything here gives the same bits on every machine."""
