/* Leaves the unwind tables out of the image's programs, since an agent would lock them in memory. The programs
   abort on a panic, after they have printed its message and its place in the source. On Arm, the C start-up code
   refers to the first and last entries, so those stay. */
SECTIONS { /DISCARD/ : { *(EXCLUDE_FILE(*crtbegin*.o *crtend*.o) .eh_frame) } } INSERT AFTER .text;

/* With RUST_BACKTRACE set, every error takes a backtrace, and without the tables libgcc would abort the program.
   So a function that does nothing takes the place of libgcc's, and each backtrace is empty. */
_Unwind_Backtrace = getpid;
