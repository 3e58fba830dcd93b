/* Finding, adding and forgetting the streams that a heap knows. */
#ifndef TR_STREAMS_H
#define TR_STREAMS_H

#include "stream.h"

treering_status tr_streams_open(tr_streams *streams, int ordinal,
                                const _Atomic unsigned *capture_counts);
void tr_streams_close(tr_streams *streams);

/* Sets that entry of `devices`, if it is still NULL. */
treering_status tr_streams_open_device(tr_streams *streams, int ordinal);

/* Finds or adds a stream. The handle must be valid during the call. */
treering_status tr_streams_get(tr_streams *streams, int ordinal, CUstream handle, bool permanent,
                               tr_stream **stream);
void tr_streams_forget(tr_streams *streams, tr_stream *stream);

#endif
