mod common;
mod goldens;
mod numerics;
mod settings;
mod shortcuts;
mod written;
