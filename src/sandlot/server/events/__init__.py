"""Events, for those who follow them, and how long they and the history are kept."""
