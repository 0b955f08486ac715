"""What real cameras need before fusion: decoding, tone mapping, pairing, registration, health."""
