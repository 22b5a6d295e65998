/* The shim's one thread, which alone talks to the agent and makes moves. */
#pragma once

/* Starts the thread if this process has none yet. */
void link_start(void);
/* Tells it that the registry has news. It never waits. */
void link_wake(void);
