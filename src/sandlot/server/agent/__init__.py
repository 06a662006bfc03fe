"""The server's side of the guest agent. Guest root can tamper with it, so no reply is trusted."""
