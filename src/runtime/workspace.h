/* The memory in which a run works, pooled between all executables and threads. The process keeps
 * one block for each run that was ever under way at once, so a warm call touches no fresh page. */
#ifndef STATOR_RUNTIME_WORKSPACE_H
#define STATOR_RUNTIME_WORKSPACE_H

#include <stddef.h>

/* On a cache line and not zeroed; NULL when memory runs out. */
char *workspace_acquire(size_t bytes);
void workspace_release(char *workspace);
/* Gives the system back up to `most` bytes that a run of `needed` bytes leaves idle, if there are
 * many. A later run touches them afresh. */
void workspace_shed(size_t needed, size_t most);

/* The pool is emptied whenever its last user leaves. */
void workspace_add_user(void);
void workspace_remove_user(void);

#endif
