/* The agent's wire protocol. docs/agent-protocol.md describes each message.
 *
 * Sandboxes outlive server upgrades, so numbers are never reused and messages only gain fields at
 * their end. */
#pragma once

#define PROTOCOL_VERSION 1
#define SOCKET_NAME "sandlot-agent"

#define FRAME_HEADER 5 /* u32 length of the payload, u8 type */
#define FRAME_MAX (8u << 20)
#define OFFSET_UNREAD UINT64_MAX

enum frame {
    /* The first frame of a connection, after any FRAME_KEY, names its operation. */
    OP_HELLO = 1,
    OP_ACCOUNTS = 2,
    OP_START = 3,
    OP_ATTACH = 4,
    OP_COMMANDS = 5,
    OP_SIGNAL = 6,
    OP_INPUT = 7,
    OP_CLOSE_STDIN = 8,
    OP_RESIZE = 9,
    OP_STAT = 10,
    OP_LIST = 11,
    OP_MAKE_DIR = 12,
    OP_MOVE = 13,
    OP_REMOVE = 14,
    OP_READ = 15,
    OP_WRITE = 16,
    OP_WATCH = 17,
    OP_WATCH_POLL = 18,
    OP_WATCH_REMOVE = 19,
    OP_CONFIRM = 20,
    OP_EXIT_OF = 21,

    /* These are served by a microVM's init, and not by the agent. */
    OP_VM_FREEZE = 64,
    OP_VM_THAW = 65,
    OP_VM_MOUNT = 66,
    OP_VM_UNMOUNT = 67,
    OP_VM_SYNC = 68,
    OP_VM_DIAL = 69,
    OP_VM_EXPORT = 70,
    OP_VM_CHANGES = 71,

    FRAME_OK = 128,
    FRAME_ERROR = 129,
    FRAME_ITEM = 130,
    FRAME_DATA = 131,
    FRAME_END = 132,
    FRAME_OUTPUT = 133,
    FRAME_EXIT = 134,
    FRAME_ACK = 135,
    FRAME_KEY = 136,
    FRAME_CONFIRM_WANTED = 137,
};

enum selector { SELECT_PID, SELECT_TAG, SELECT_ID };
enum stream { STREAM_STDOUT, STREAM_STDERR, STREAM_PTY };
enum input { INPUT_NONE, INPUT_PIPE, INPUT_PTY };

enum exit_flag {
    EXIT_TIMED_OUT = 1,
    EXIT_SIGNALLED = 2,
    EXIT_OUT_OF_MEMORY = 4,
    EXIT_OUT_OF_PROCESSES = 8,
    EXIT_OUT_OF_DISK = 16,
};

enum event { EVENT_CREATE = 1, EVENT_WRITE, EVENT_REMOVE, EVENT_RENAME, EVENT_CHMOD };
