/*
 * A model, for Spin, of how an epoll loop passes between its own goroutine and its
 * guests: handover.go, guest.go, reserve.go, and rouse in task.go. Names are the code's.
 * `make model` checks every interleaving for two things:
 *
 *   - only the holder of the baton runs callbacks;
 *   - once nobody can move, no work is left, and a closing loop has stopped.
 *
 * Each statement is one atomic operation or system call. Whatever the code decides
 * by the clock or by its spinner is a free choice here. The two sleepers are one,
 * since only the holder of the baton changes which is in use.
 *
 * All of it at once is too large, so it is searched twice. With RESERVING the loop may be
 * reserved, but callbacks ask for no other work, and there is no device and no signal.
 *
 * Each MUTANT_ macro puts a fault in, which the check must find.
 */

#define VISITORS 2

#if defined(MUTANT_OWN_STAYS_MUTED) || defined(MUTANT_WATCHDOG_LEAVES)
#define RESERVING
#endif
#ifdef RESERVING
#define RESERVES true
#else
#define RESERVES false
#endif

/* The loop. */
bool baton = true; /* New takes it for the loop's goroutine. */
bool unattended, pending, closing, stopped;
byte visiting;
bool deferred, armed, timerSet;

/* A reservation. Whether an expected goroutine comes back is a free choice, so there is no count. */
bool reserved, watching, watchdogSet;

/* The kernel and a device. */
bool muted, woken, descriptorReady, alarmSet, interrupted;
bool completion, deviceArmed;
#define READABLE (woken || descriptorReady)

byte inCallback;
bool mayReserve = RESERVES; /* The loop's goroutine may reserve it once, and each guest. */
bool mayAsk = !RESERVES; /* One callback may ask for more work. */

inline rouse() {
	if
	:: atomic { unattended -> unattended = false }; woken = true
	:: else
	fi
}

inline post() { pending = true; rouse() }

inline callback() {
	atomic { inCallback++; assert(inCallback == 1 && baton && !stopped) };
	atomic {
		if
		:: mayAsk -> mayAsk = false; deferred = true
		:: mayAsk -> mayAsk = false; timerSet = true
		:: true
		fi;
		inCallback--
	}
}

inline takeEvents() { atomic { woken = false; descriptorReady = false } }

inline turn() {
	if
	:: takeEvents()
	:: true /* The descriptors are cold, or a probe found work. */
	fi;
	completion = false;
	atomic { deferred = false; pending = false };
	callback()
}

inline attend() {
	unattended = false;
	atomic { if :: armed -> armed = false; deviceArmed = false :: else fi }
}

inline armPollers(ok) {
	atomic { armed = true; deviceArmed = true };
	ok = !completion && !deferred
}

inline leave(left) {
#ifdef MUTANT_LOOKS_FIRST
	left = !deferred && !pending;
	unattended = true;
#else
	unattended = true;
	left = !deferred && !pending;
#endif
	left = left && !closing;
	if :: left -> armPollers(left) :: else fi;
	if :: left -> alarmSet = timerSet :: else -> attend() fi
}

inline standBy() { atomic { (READABLE && !muted || interrupted) -> interrupted = false } }

inline resume() {
	do
	:: visiting > 0 -> standBy()
	:: else -> break
	od;
	atomic { !baton -> baton = true };
#ifndef MUTANT_RELEASED
	visiting = 0;
#endif
	reserved = false;
#ifndef MUTANT_OWN_STAYS_MUTED
	muted = false;
#endif
	attend()
}

inline setWatchdog() {
	if
	:: atomic { !watching -> watching = true }; watchdogSet = true
	:: else
	fi
}

inline reserve() {
	atomic { muted = true; deferred = true }; /* At worst, a task has been postponed. */
#ifdef MUTANT_RELEASED
	visiting++;
#else
	visiting = 1;
#endif
	reserved = true;
	setWatchdog();
	baton = false
}

active proctype own() {
	bool left;
	do
	:: closing -> break
	:: else ->
		turn();
		if
		:: true /* It spins. */
		:: baton = false; resume() /* It yields. */
		:: mayReserve -> mayReserve = false; reserve(); resume()
		:: leave(left);
			if
			:: left -> baton = false; standBy(); resume()
			:: else
			fi
		fi
	od;
	atomic { stopped = true; baton = false }
}

inline borrow(ok) {
	atomic { ok = !baton && !stopped; baton = baton || ok }
}

inline endVisit() {
	leave(ok);
	if :: !ok -> turn(); leave(ok) :: else fi; /* lastTurns */
	if :: !ok -> woken = true :: else fi;
#ifndef MUTANT_STAYS_MUTED
	muted = false;
#endif
	baton = false;
#ifdef MUTANT_RELEASED
	/* The first release counted its guests, and only they lowered the count. */
	atomic { if :: visiting > 0 -> visiting-- :: else fi }
#else
	visiting = 0
#endif
}

inline visit() {
#ifdef MUTANT_RELEASED
	visiting++;
#else
	visiting = 1;
#endif
	attend();
	reserved = false;
	if :: pending -> post() :: else -> callback() fi;
	do
	:: turn()
	:: muted = true
	:: muted = true; leave(ok); /* It dozes, for a limited time. */
		if :: ok -> attend(); takeEvents() :: else fi
	:: break
	od;
	if :: RESERVES -> reserve() :: endVisit() fi
}

inline runInline() {
	callback();
	if
	:: armPollers(ok);
		if :: !ok -> rouse() :: else fi;
		alarmSet = timerSet;
		baton = false
	:: attend(); endVisit() /* The callback called Goexit. */
	fi
}

active [VISITORS] proctype visitor() {
	bool ok;
	if
	:: borrow(ok); /* Await or Linger */
		if
		:: ok -> visit()
		:: ok && unattended -> baton = false /* There is nothing to linger for. */
		:: !ok -> post()
		fi
	:: if :: unattended -> borrow(ok) :: else fi; /* RunOrPost */
		if
		:: ok && unattended -> runInline()
		:: ok -> baton = false; post()
		:: !ok -> post()
		fi
	fi
}

/* The watchdog. A reserver that finds that it has been missed only does the same sooner. */
active proctype watchdog() {
	bool ok;
	do
	:: atomic { watchdogSet -> watchdogSet = false };
		if
		:: reserved -> borrow(ok);
			if
			:: ok && reserved -> reserved = false; woken = true; muted = false; baton = false; visiting = 0
			:: ok && !reserved -> baton = false
			:: !ok
			fi
		:: else
		fi;
		watching = false;
#ifndef MUTANT_WATCHDOG_LEAVES
		if :: reserved -> setWatchdog() :: else fi
#endif
	od
}

/* One more thing happens, at any moment. */
active proctype outside() {
	if
	:: post()
	:: descriptorReady = true
	:: !RESERVES -> completion = true;
		if
		:: atomic { deviceArmed -> deviceArmed = false }; descriptorReady = true
		:: else
		fi
	:: closing = true; post()
	:: !RESERVES -> interrupted = true /* A signal ends one sleep. */
	fi
}

active proctype judge() {
	timeout;
	assert(stopped || !baton && !closing && !pending && !deferred && !completion &&
		!descriptorReady && alarmSet == timerSet)
}
