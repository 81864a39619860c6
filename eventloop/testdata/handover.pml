/*
 * A model, for Spin, of how an epoll loop passes between its own goroutine and its
 * guests: handover.go, guest.go, inline.go, nap.go, errand.go, reserve.go, watchdog.go, and rouse in task.go.
 * Names are the code's. `make model` checks every interleaving for two things:
 *
 *   - only the holder of the baton runs callbacks;
 *   - once nobody can move, no work is left, and a closing loop has stopped.
 *
 * Each statement is one atomic operation or system call. Whatever the code decides
 * by the clock or by its spinner is a free choice here. The two sleepers are one,
 * since only the holder of the baton changes which is in use.
 *
 * All of it at once is too large, so it is searched three times. With RESERVING the loop may be
 * reserved, and with ERRANDS its goroutine may go on an errand. In those two, callbacks ask for no
 * other work, and there is no device and no signal.
 *
 * Each MUTANT_ macro puts a fault in, which the check must find.
 */

#define VISITORS 2

#if defined(MUTANT_OWN_STAYS_MUTED) || defined(MUTANT_WATCHDOG_GIVES_UP)
#define RESERVING
#endif
#if defined(MUTANT_GUEST_FORGETS_ERRAND)
#define ERRANDS
#endif
#if defined(RESERVING) || defined(ERRANDS)
#define LEAVES true
#else
#define LEAVES false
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
bool ready, deferred, armed, timerSet, napping;

/* Whether an expected goroutine comes back is a free choice, so there is no count of them. */
bool away, errands;

/* The watchdog. Trusted says that the last to set its alarm would not set it again yet. */
bool isLeft, watching, trusted, barkSet, barked;

/* The kernel and a device. */
bool muted, woken, descriptorReady, alarmSet, interrupted;
bool completion, deviceArmed;
#define READABLE (woken || descriptorReady)

byte inCallback;
bool mayReserve = RESERVES; /* The loop's goroutine may reserve it once, and each guest. */
bool mayErrand = LEAVES && !RESERVES;
bool mayAsk = !LEAVES; /* One callback may ask for more work. */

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

inline takeEvents() { atomic { woken = false; ready = descriptorReady; descriptorReady = false } }

inline barkAfter(set) { atomic { barkSet = set; barked = false } }

inline calmWatchdog() { if :: trusted -> atomic { trusted = false; barkAfter(false) } :: else fi }

inline turn() {
	if
	:: !ready -> takeEvents()
	:: true /* The descriptors are cold, or a probe found work. */
	fi;
	atomic {
		if
		:: ready = false
		:: !LEAVES || RESERVES /* It has called only a part of the watches. */
		fi;
		completion = false
	};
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
#ifdef MUTANT_FORGETS_EVENTS
	left = left && !closing && !errands;
#else
	left = left && !closing && !errands && !ready;
#endif
	if :: left -> armPollers(left) :: else fi;
	if :: left -> alarmSet = timerSet; if :: calmWatchdog() :: true fi :: else -> attend() fi
}

inline standBy() { atomic { (READABLE && !muted || interrupted) -> interrupted = false } }

inline takeOver() {
#ifndef MUTANT_COUNTS_GUESTS
	visiting = 0;
#endif
	isLeft = false;
#ifndef MUTANT_OWN_STAYS_MUTED
	muted = false;
#endif
	attend()
}

inline resume() {
	do
	:: visiting > 0 -> standBy(); if :: true :: break /* needlessWakes */ fi
	:: else -> break
	od;
	atomic { !baton -> baton = true };
	takeOver()
}

inline stepOut() {
	isLeft = true;
	atomic { if :: trusted :: else -> trusted = true; barkAfter(true) fi };
	atomic { watching = true; baton = false }
}

inline arrive() {
#ifdef MUTANT_COUNTS_GUESTS
	visiting++
#else
	visiting = 1
#endif
}

inline reserve() {
	muted = true;
	arrive();
	stepOut()
}

/* The second is started by the watchdog, in place of the first. */
bool replaced;
active [2] proctype own() {
	bool left;
	_pid == 0 || replaced;
	do
	:: closing -> atomic { stopped = true; baton = false }; break
	:: else ->
		turn();
		if
		:: true /* It spins. */
		:: errands -> errands = false /* It delegates what is left of them. */
		:: !errands -> baton = false; resume() /* It yields. */
		:: mayReserve -> mayReserve = false; reserve(); resume()
		:: mayErrand -> atomic { mayErrand = false; errands = true; away = true }; stepOut();
			if
			:: break /* The errand never ends. */
			:: atomic { away -> away = false }; resume()
			fi
		:: leave(left);
			if
			:: left -> baton = false; standBy(); resume()
			:: else
			fi
		fi
	od
}

inline borrow(ok) {
	atomic { ok = !baton && !stopped; baton = baton || ok }
}

inline endVisit() {
	if
#ifndef MUTANT_GUEST_FORGETS_ERRAND
	:: away -> stepOut()
#endif
	:: else ->
		leave(ok);
		if :: !ok -> turn(); leave(ok) :: else fi; /* lastTurns */
		if :: !ok -> woken = true :: else fi;
#ifndef MUTANT_STAYS_MUTED
		muted = false;
#endif
		baton = false
	fi;
#ifdef MUTANT_COUNTS_GUESTS
	/* With a count, which only guests lower, a slow one hides that the loop has been taken back. */
	atomic { if :: visiting > 0 -> visiting-- :: else fi }
#else
	visiting = 0
#endif
}

/* The clock may end a nap at any time, but must never be needed to. */
inline nap() {
	muted = true;
#ifdef MUTANT_NAPS_UNARMED
	unattended = true;
	ok = !pending && !deferred && !closing;
#else
	leave(ok);
#endif
	if
	:: ok ->
		if
		:: napping = true;
			atomic {
				if
				:: READABLE -> takeEvents()
				:: timeout -> assert(!pending && !completion && !closing)
				fi;
				napping = false
			}
		:: true
		fi;
		attend()
	:: else
	fi;
	turn()
}

inline visit() {
	arrive();
	attend();
	isLeft = false;
	if :: pending -> post() :: else -> callback() fi;
	do
	:: turn()
	:: muted = true
	:: calmWatchdog()
	:: nap()
	:: break
	od;
	if :: RESERVES -> reserve() :: endVisit() fi
}

inline runInline() {
	callback();
	if
#ifndef MUTANT_INLINE_ARMS_NOTHING
	:: unattended -> armPollers(ok);
		if :: !ok -> rouse() :: else fi;
		alarmSet = timerSet;
		baton = false
	:: !unattended -> baton = false
#else
	:: baton = false
#endif
	:: attend(); endVisit() /* The callback called Goexit. */
	fi
}

active [VISITORS] proctype visitor() {
	bool ok;
	if
	:: borrow(ok); /* Await */
		if
		:: ok -> visit()
		:: !ok -> post()
		fi
	:: if :: !isLeft -> borrow(ok) :: true fi; /* RunOrPost and RunFirst */
		if
		:: ok && !isLeft -> runInline()
		:: ok -> baton = false; post()
		:: !ok -> post()
		fi
	fi
}

/* A reserver that finds that it has been missed ends its reservation as a guest would. */
active proctype watchdog() {
	bool ok;
	do
	:: atomic { watching && barked -> barked = false };
		if
		:: isLeft -> borrow(ok);
			if
			:: ok && isLeft ->
				atomic { watching = false; trusted = false };
				if
				:: atomic { away -> away = false }; takeOver(); errands = false; replaced = true
				:: else -> isLeft = false; woken = true; muted = false; baton = false; visiting = 0
				fi
			:: ok && !isLeft -> baton = false
#ifdef MUTANT_WATCHDOG_GIVES_UP
			:: !ok
#else
			:: !ok -> barkAfter(true)
#endif
			fi
		:: else
		fi
	od
}

active proctype alarm() {
	do
	:: atomic { barkSet -> barkSet = false; barked = true; trusted = false }
	od
}

/* One more thing happens, at any moment. */
active proctype outside() {
	if
	:: post()
	:: descriptorReady = true
	:: !LEAVES -> completion = true;
		if
		:: atomic { deviceArmed -> deviceArmed = false }; descriptorReady = true
		:: else
		fi
	:: closing = true; post()
	:: !LEAVES -> interrupted = true /* A signal ends one sleep. */
	fi
}

active proctype judge() {
	timeout && !napping;
	assert(stopped || !baton && !closing && !pending && !deferred && !errands && !completion &&
		!descriptorReady && !ready && alarmSet == timerSet)
}
