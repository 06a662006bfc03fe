/* The handler of each operation's first frame. */
#pragma once

#include "conn.h"

handler op_accounts;                                                 /* accounts.c */
handler op_start, op_attach, op_confirm;                             /* listen.c */
handler op_commands, op_signal, op_input, op_close_stdin, op_resize; /* control.c */
handler op_exit_of;                                                  /* control.c */
handler op_stat, op_list, op_make_dir, op_move, op_remove;           /* tree.c */
handler op_read, op_write;                                           /* transfer.c */
handler op_watch, op_watch_poll, op_watch_remove;                    /* watch.c */

/* Reads a selector. Fails the operation and returns NULL if it matches no command. */
struct command *select_command(struct conn *c, struct reader *r);
uint64_t accounts_stamp(void);
void watches_turn(void);
