//! Time stepping: many steps of a stencil in one call, on tiles that stay in cache.
//!
//! # How a run works
//!
//! A run is cut into *rounds* of a few steps. A round begins with one exchange, deep enough for all
//! its steps, into buffers of the driver's. Then each tile takes all the steps on its own, and
//! computes for itself the *margin* of its neighbours' cells that it needs on the way.
//!
//! A tile streams along the first axis. Each plane is loaded once, passes through the steps in a
//! small pool of planes, each step trailing the one before by the stencil's reach, and is stored
//! where it came from. So the arrays are read and written once a round, and have no second copy.
//!
//! Storing in place destroys cells that other tiles still need. Those are set aside first: by the
//! tile itself as it loads them, or before the round if the other tile runs at the same time.
//!
//! Boundaries are applied to each plane as it is computed. Where a rank cannot know what the ghosts
//! in its margin would hold (see `survey.rs`), a round is a single stage on the arrays' own ghosts.
//!
//! | File | Its job |
//! |---|---|
//! | `scheme`, `table`, `reach`, `steps` | What users write |
//! | `stage`, `closure`, `sums`, `stars` | The loops over cells |
//! | `driver` | Checks the arguments, and cuts a run into rounds |
//! | `tuning`, `caches` | Chooses the depth and the tiles |
//! | `round` | Which values a round computes from which, with what margins |
//! | `tiling`, `tile`, `cells` | Turn that into addresses |
//! | `workspace`, `crew`, `stream`, `walls`, `survey` | Run it |

mod caches;
mod cells;
mod closure;
mod crew;
mod driver;
mod operand;
mod reach;
mod round;
mod scheme;
mod stage;
mod stars;
mod steps;
mod stream;
mod sums;
mod survey;
mod table;
mod tile;
mod tiling;
mod tuning;
mod walls;
mod workspace;

pub use self::closure::{Neighbourhood, Point};
pub use self::reach::Reach;
pub use self::scheme::Scheme;
pub use self::steps::Steps;
pub use self::table::{Stencil, Weight};
pub use self::tuning::Tuning;
